#pragma once

#include "runtime/launch/compiled_program.h"

#include <filesystem>
#include <functional>
#include <memory>

namespace samebits::inline runtime {

/// Raised when an older samebits could not read a new bundle. Every earlier version is still read.
inline constexpr int bundleVersion = 2;

/// A compiled graph in a folder: manifest.json and the code objects.
struct Bundle {
  std::string graphText;
  std::shared_ptr<const CompiledProgram> compiled;
};

/// The name of the file that holds a code object. It includes the object's checksum.
std::string objectFileName(const CompiledProgram& compiled, size_t module);

/// Equal bundles give equal text.
std::string printManifest(const Bundle& bundle);

/// Checks the version and the checksums; validateProgram is left for when the graph has been parsed.
/// `readObject` is given each module's number and file name. Any damage is bad input.
Bundle parseManifest(std::string_view text, std::string_view fileName,
                     const std::function<std::string(size_t, const std::string&)>& readObject);

/// Replaces a bundle that is already there, or if it fails changes nothing. Leaves other files alone.
/// Any number of threads and processes may write and read one folder at once.
void writeBundle(const std::filesystem::path& folder, const Bundle& bundle);
Bundle readBundle(const std::filesystem::path& folder);

/// Bad input if the user asks for what the bundle was not compiled for. An empty target asks for none.
void requireBundleFits(const Program& program, std::string_view folder, std::string_view target,
                       bool backward, bool fast);

} // namespace samebits::inline runtime
