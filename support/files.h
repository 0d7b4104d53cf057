#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace samebits {

/// Reads a file or pipe whole. More than `maxBytes` is bad input.
std::string readFile(const std::filesystem::path& path, int64_t maxBytes);

/// Writes the pieces beside `path` and then renames, so that a failure leaves the old file as it was.
void writeFileWhole(const std::filesystem::path& path, std::span<const std::string_view> pieces);
void writeFileWhole(const std::filesystem::path& path, std::string_view contents);

} // namespace samebits
