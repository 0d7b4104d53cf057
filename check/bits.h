#pragma once

#include "runtime/tensor.h"

#include <optional>

namespace samebits::check {

struct BitDifference {
  std::string tensor;
  std::vector<int64_t> index; ///< Of the first element that differs.
  double expected = 0;
  double actual = 0;
  uint64_t ulps = 0;
  int64_t count = 0; ///< Of elements that differ.
};

/// The tensors have one type and shape. Any NaN equals any other, and -0 is one ULP below +0.
std::optional<BitDifference> compareBits(std::string_view name, const Tensor& expected, const Tensor& actual);

/// The first difference among the names that both maps hold.
std::optional<BitDifference> compareBits(const TensorMap& expected, const TensorMap& actual);

std::string describe(const BitDifference& difference);

} // namespace samebits::check
