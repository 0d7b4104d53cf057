#pragma once

#include <string_view>
#include <vector>

namespace samebits::inline codegen {

/// A fault of the hardware or of its compiler, and how samebits keeps clear of it.
struct Workaround {
  std::string_view name;
  std::vector<std::string_view> targets;
  /// The major versions of the toolchain's LLVM that need it, both included.
  int firstVersion = 0;
  int lastVersion = 0;
  std::vector<std::string_view> options; ///< Empty where the generated source avoids the fault.
  std::string_view remedy;
  std::string_view source;
};

std::vector<Workaround> workaroundsFor(std::string_view target, int compilerVersion);

} // namespace samebits::inline codegen
