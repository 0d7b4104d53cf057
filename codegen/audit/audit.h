// Finds what in an AMD code object can make its results vary from run to run, without running it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace samebits::inline codegen {

enum class FindingKind {
  FloatAtomic,       ///< The only kind that an object built with --fast may hold.
  PackedF32,         ///< Packed f32 arithmetic on gfx950.
  MissingWaitStates, ///< Two instructions closer together than the hardware allows.
  MissingWait,       ///< A loaded value used, or a barrier reached, before its s_waitcnt.
  MaskedCopy,        ///< Vector work where lanes join, before their mask is restored.
};

/// "float-atomic", "packed-f32", ...
std::string_view nameOf(FindingKind kind);

struct Finding {
  FindingKind kind = FindingKind::FloatAtomic;
  std::string kernel;
  uint64_t address = 0;
  std::string instruction;
  std::string reason;
  std::string source; ///< Where the hazard is published.
};

/// The findings in every kernel of a plain ELF code object, by address. A damaged object is Error(BadInput).
std::vector<Finding> auditCodeObject(std::string_view bytes);

/// One line: kernel, address, instruction, reason and source.
std::string describe(const Finding& finding);

} // namespace samebits::inline codegen
