#pragma once

#include "emulator/memory/access.h"

namespace samebits::emulator {

/// The cycles for which an access keeps the LDS busy.
struct LdsCost {
  uint32_t phases = 0;    ///< What it takes without conflicts.
  uint32_t conflicts = 0; ///< What bank conflicts add.
};

/// The LDS serves an access in phases of lanes. Within a phase, each bank gives one word a cycle.
LdsCost ldsCostOf(const Access& access, const Chip& chip);

} // namespace samebits::emulator
