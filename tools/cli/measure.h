#pragma once

#include "runtime/device/gpu.h"
#include "runtime/launch/staged_run.h"

namespace samebits::cli {

std::vector<Direction> directionsOf(bool grad);
std::string_view nameOf(Direction direction);

/// `timeOf(n)` gives the seconds of n repetitions. Each sample repeats enough to outweigh its own cost.
double medianSeconds(const std::function<double(int)>& timeOf);
double secondsOnGpu(Gpu& gpu, const StagedRun& run, Direction direction);

} // namespace samebits::cli
