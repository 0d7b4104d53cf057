#pragma once

#include "runtime/tensor.h"

namespace samebits::inline runtime {

/// SplitMix64. Unlike the standard library's distributions, it gives the same numbers on any machine.
class Random {
public:
  explicit Random(uint64_t seed) : state(seed) {}
  /// A stream of its own for each name.
  Random(uint64_t seed, std::string_view name);

  uint64_t next();
  /// From 0 up to, but not including, 1.
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }
  /// From 0 to `count` - 1.
  int64_t below(int64_t count) { return static_cast<int64_t>(next() % count); }
  std::pair<double, double> twoNormals();

private:
  uint64_t state;
};

/// Standard normal values, which depend on the seed, the name and their row-major index.
void fillWithNoise(Tensor& tensor, uint64_t seed, std::string_view name);

} // namespace samebits::inline runtime
