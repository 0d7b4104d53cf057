#pragma once

#include <string>

namespace samebits::inline codegen {

/// Through the CUDA toolkit's nvdisasm. Without that, Error(Unavailable).
std::string disassembleCubin(const std::string& cubin);

} // namespace samebits::inline codegen
