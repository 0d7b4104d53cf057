#pragma once

#include "passes/tiling/score_matrix.h"

namespace samebits::passes {

/// A summary holds the extremes of each run of this many positions. Every tile is a multiple of it.
inline constexpr int granule = 32;

/// The extremes of the integers that a region of a mask yields along one side.
class Summary {
public:
  Summary() = default;
  /// Adds to `jobs` what fills it.
  Summary(const ScoreMatrix& matrix, attn::Side side, Region& region, Jobs& jobs);

  /// The least and the greatest of one of the integers, in the granule of this number.
  Scalars ofGranule(const ScorePlace& place, Scalar number, int slot) const;
  /// Bounds on it over a span.
  Scalars over(const ScorePlace& place, const Span& span, int slot) const;

private:
  void write(Region& region, const Sequences& sequences, ArrayRef<Scalar> point) const;

  const ScoreMatrix* matrix = nullptr;
  attn::Side side = attn::Side::Key;
  bool isPerHead = false;
  bool isPerSequence = false;
  View extremes; ///< [head, granule, slot, 2]
};

} // namespace samebits::passes
