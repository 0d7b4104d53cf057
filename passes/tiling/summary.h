#pragma once

#include "passes/tiling/score_matrix.h"

namespace samebits::passes {

/// A summary holds the extremes of each run of this many positions. Every tile is a multiple of it.
inline constexpr int granule = 32;

/// The extremes of the integers that a region of a mask yields along one side.
class Summary {
public:
  Summary() = default;
  /// Adds to `jobs` what fills it. One that `isExact` also holds the extremes of each granule up to and from
  /// each position, for spans that start or end anywhere.
  Summary(const ScoreMatrix& matrix, attn::Side side, Region& region, Jobs& jobs, bool isExact = false);

  /// The least and the greatest of one of the integers, in the granule of this number.
  Scalars ofGranule(const ScorePlace& place, Scalar number, int slot) const;
  /// Bounds on it over a span.
  Scalars over(const ScorePlace& place, const Span& span, int slot) const;

private:
  /// Of the positions of a granule from `phase` on, or with `upTo` of those until it.
  Scalars read(const ScorePlace& place, Scalar number, Scalar phase, bool upTo, int slot) const;
  Scalars exactlyOver(const ScorePlace& place, const Span& span, int slot) const;
  void write(Region& region, const Sequences& sequences, ArrayRef<Scalar> point) const;

  const ScoreMatrix* matrix = nullptr;
  attn::Side side = attn::Side::Key;
  bool isPerHead = false;
  bool isPerSequence = false;
  bool isExact = false;
  View extremes; ///< [head, phase, upTo, granule, slot, 2]
};

} // namespace samebits::passes
