#pragma once

#include "emulator/timing.h"
#include "emulator/timing/pipes.h"

namespace samebits::emulator {

/// Where a compute unit's time went, in cycles.
struct Replay {
  double cycles = 0;
  std::array<double, activityCount> activities{}; ///< On the average SIMD, so they add up to `cycles`.
  double ldsCycles = 0;
  std::vector<double> idleByInstruction;
};

/// Runs `copies` of one workgroup's waves side by side on a compute unit, cycle by cycle.
Replay replay(std::span<const Trace> waves, int copies, std::span<const IssueCost> costs,
              const MemoryShare& share);

} // namespace samebits::emulator
