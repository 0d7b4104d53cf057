#pragma once

#include "runtime/device/gpu.h"
#include "runtime/launch/staged_run.h"

namespace samebits::cli {

std::vector<Direction> directionsOf(bool grad);
std::string_view nameOf(Direction direction);

/// A second pass has work only after a non-finite result. It would take what a sampled launch has left
/// unwritten for one, so the model leaves it out there.
inline bool isSecondPass(std::string_view kernel) {
  return kernel.starts_with("second_");
}

/// `timeOf(n)` gives the seconds of n repetitions. Each sample repeats enough to outweigh its own cost.
double medianSeconds(const std::function<double(int)>& timeOf);
double secondsOnGpu(Gpu& gpu, const StagedRun& run, Direction direction);

} // namespace samebits::cli
