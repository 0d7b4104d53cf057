#pragma once

#include "emulator/isa/object_file.h"

namespace samebits::inline codegen {

struct MissingWait {
  uint32_t index = 0; ///< Of the instruction that comes too early.
  std::string reason;
  std::string_view source;
};

/// Follows every path from each memory instruction to the s_waitcnt that covers it, and lists the uses of its
/// result, and the barriers meant to publish it, that come first.
std::vector<MissingWait> findMissingWaits(const emulator::ObjectFile& object);

} // namespace samebits::inline codegen
