#pragma once

#include "emulator/isa/object_file.h"

namespace samebits::inline codegen {

/// Where a branch's lanes join, LLVM's register allocator can put its copies and spills ahead of the
/// instruction that enables them all again. The lanes that skipped the branch then lose their values.
struct MaskedCopies {
  uint32_t first = 0;   ///< The first instruction there that follows the mask.
  uint32_t restore = 0; ///< The one that restores it.
};

bool followsMask(const emulator::Instruction& instruction);
std::vector<MaskedCopies> findMaskedCopies(const emulator::ObjectFile& object);

} // namespace samebits::inline codegen
