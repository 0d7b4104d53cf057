#pragma once

#include "runtime/eager/sequences.h"

namespace samebits::eager {

/// What multiplies each weight after the softmax: the value's scale, and dropout.
class Weighting {
public:
  Weighting(const AttentionNode& node, const Frame& frame, const Sequences& sequences);

  /// To one row's weights against a tile of keys, or to their gradients.
  template <typename Real> void apply(const Block& queries, int row, const Block& keys, Real* values) const {
    if (factors.empty())
      return;
    const auto factor = static_cast<Real>(factors[queries.batch * heads + queries.head]);
    for (int key = 0; key < keys.count; ++key)
      values[key] = streams.empty() || keeps(queries, row, keys.positionOf(key)) ? values[key] * factor : 0;
  }

private:
  /// The generator of one row.
  struct Stream {
    uint32_t addend = 0;
    uint32_t multiplier = 0;
    uint32_t origin = 0;
  };

  bool keeps(const Block& queries, int row, int64_t key) const;

  std::vector<double> factors; ///< By sequence and head.
  int64_t heads = 0;
  uint32_t threshold = 0;
  std::vector<std::vector<Stream>> streams; ///< Likewise, and then by query.
};

} // namespace samebits::eager
