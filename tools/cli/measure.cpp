#include "tools/cli/measure.h"

#include <algorithm>

namespace samebits::cli {

std::vector<Direction> directionsOf(bool grad) {
  if (grad)
    return {Direction::Forward, Direction::Backward};
  return {Direction::Forward};
}

std::string_view nameOf(Direction direction) {
  return direction == Direction::Forward ? "forward" : "backward";
}

double medianSeconds(const std::function<double(int)>& timeOf) {
  constexpr double sampleSeconds = 0.02;
  constexpr double totalSeconds = 0.5;
  const double first = timeOf(1);
  const int repetitions =
      static_cast<int>(std::clamp(sampleSeconds / std::max(timeOf(1), 1e-9), 1.0, 1000.0));
  std::vector<double> samples(
      static_cast<size_t>(std::clamp(totalSeconds / std::max(first, 1e-9), 3.0, 25.0)));
  for (double& sample : samples)
    sample = timeOf(repetitions) / repetitions;
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

double secondsOnGpu(Gpu& gpu, const StagedRun& run, Direction direction) {
  return medianSeconds([&](int repetitions) {
    return gpu.time([&] {
      for (int i = 0; i < repetitions; ++i)
        run.launch(direction);
    });
  });
}

} // namespace samebits::cli
