#pragma once

#include "runtime/tensor.h"

#include <filesystem>
#include <string_view>

namespace samebits::inline runtime {

/// Damage is bad input that names the file and, where it can, the tensor.
TensorMap readSafetensors(const std::filesystem::path& path);
TensorMap parseSafetensors(std::string_view bytes, std::string_view fileName);

/// Equal tensors give equal bytes. A failure leaves the old file as it was.
void writeSafetensors(const std::filesystem::path& path, const TensorMap& tensors);

} // namespace samebits::inline runtime
