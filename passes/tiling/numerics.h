#pragma once

#include "ir/mlir.h"
#include "target/target.h"

namespace samebits::passes {

/// All the sizes and thresholds that the bits of attention follow. They come from the target, the type and
/// the head sizes, and a Schedule only reads them. Changing one raises the numerics version.
struct Numerics {
  int keyTile = 0;          ///< The keys for which the softmax makes one decision.
  int keySegment = 0;       ///< The keys of one softmax, which is then merged with the others.
  int querySegment = 0;     ///< The queries that each head adds to dK and dV before the next head does.
  int sweepsInPart = 0;     ///< So many of those runs of queries are summed from zero.
  double headroom = 0;      ///< A weight may reach 2 to this power before its row is rescaled.
  double largestOffset = 0; ///< From here on, a row's reference is subtracted before its scores are scaled.

  static Numerics of(const Target& target, Type element, int headSize, int valueSize);
};

/// The shared memory that one position takes in a tile of each head size.
int stagedBytes(Type element, int headSize, int valueSize);

} // namespace samebits::passes
