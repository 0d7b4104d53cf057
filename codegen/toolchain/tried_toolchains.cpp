#include "codegen/toolchain/tried_toolchains.h"

#include "support/targets.h"

namespace samebits::inline codegen {
namespace {

struct TriedToolchain {
  std::string_view start; ///< Of its name.
  std::string_view llvm;  ///< hiprtc's. One release of ROCm is built on several.
  std::string_view how;
};

constexpr std::array triedToolchains{
    TriedToolchain{"hiprtc 6.4.", "(LLVM 21.1.", "the tests, in the emulator"},
    TriedToolchain{"hiprtc 7.2.", "(LLVM 22.1.", "the examples, in the emulator"},
    TriedToolchain{"clang 22.1.", "", "the tests, in the emulator"},
    TriedToolchain{"nvrtc 13.0.", "", "the tests, on an H200"},
};

} // namespace

std::string_view howTried(std::string_view toolchain) {
  for (const TriedToolchain& tried : triedToolchains)
    if (toolchain.starts_with(tried.start) && toolchain.find(tried.llvm) != std::string_view::npos)
      return tried.how;
  return "";
}

std::string_view untriedAdvice(std::string_view target) {
  if (isAmdTarget(target))
    return "samebits has not been tested with this toolchain. Its code is still audited, and `samebits "
           "qualify` "
           "checks its results";
  return "samebits has not been tested with this toolchain. `samebits qualify` checks its results";
}

} // namespace samebits::inline codegen
