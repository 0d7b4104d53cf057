#pragma once

#include <string_view>

namespace samebits::inline codegen {

/// How samebits was tested with a toolchain, named as in "hiprtc 6.4.43484 (LLVM 21.1.8)". Empty if it was
/// not. An untried one is used all the same, and is called so wherever it is named.
std::string_view howTried(std::string_view toolchain);

/// What to tell the user of an untried one.
std::string_view untriedAdvice(std::string_view target);

} // namespace samebits::inline codegen
