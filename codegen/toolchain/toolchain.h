#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace samebits::inline codegen {

/// An installed compiler of kernel source, not yet started.
struct Toolchain {
  std::string name;           ///< "hiprtc", "clang" or "nvrtc".
  std::filesystem::path path; ///< The library, or clang's program.
  /// A privately unpacked tree brings its own C library, and so must be started through its own loader.
  std::filesystem::path loader;
  std::string whyNotLoadable; ///< Set if its code is too new for this machine's driver.
};

/// The toolchains on this machine that may serve `target`, the preferred first: the user's ROCm, a
/// privately unpacked hiprtc, then clang. A `name` keeps only those of that name. Starts no process.
std::vector<Toolchain> findToolchains(std::string_view target, std::string_view name = "");

/// As in "6.4.43484", from the file's name, or empty. hiprtcVersion gives a number unrelated to the release.
std::string releaseOf(const std::filesystem::path& library);

/// Changes when the toolchain's files do.
std::string fingerprintOf(const Toolchain& toolchain);

/// What to install so that `target` can be compiled.
std::string_view installAdvice(std::string_view target);

} // namespace samebits::inline codegen
