#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace samebits {

/// Reads a file or pipe whole. More than `maxBytes` is bad input.
std::string readFile(const std::filesystem::path& path, int64_t maxBytes);

/// Writes the pieces beside `path` and then renames, so that a failure leaves the old file as it was. The new
/// file has the mode, and if we may give it the owner, of the old one, or else of `model` if that exists.
void writeFileWhole(const std::filesystem::path& path, std::span<const std::string_view> pieces,
                    const std::filesystem::path& model = {});
void writeFileWhole(const std::filesystem::path& path, std::string_view contents,
                    const std::filesystem::path& model = {});

/// Whether `path` still names the open file.
bool namesFile(const std::filesystem::path& path, int descriptor);

} // namespace samebits
