#pragma once

#include "passes/tiling/query_block.h"

namespace samebits::passes {

/// Tiles of the tables that a score_mod reads by position, as in `bias[h, q_idx, kv_idx]`.
///
/// An element at a time, each load would touch a cache line for every row of a wave. Where a launch finds a
/// table's rows aligned, they come in whole vectors instead.
class TableTiles {
public:
  /// Takes as many tables as tiles of `width` keys have registers for, and none for a width of 0.
  TableTiles(const Scores& scores, int width);

  ArrayRef<attn::LoadOp> loads() const { return taken; }
  /// For each of those, an f32 tile of the keys from `first` on.
  Values fetch(Tiles& tiles, const QueryBlock& own, Scalar first) const;

private:
  const Scores& scores;
  int width;
  SmallVector<attn::LoadOp, 2> taken;
};

/// Has the cache fetch, of all such tables, what the sweep's tile after that of `bit` will read.
void prefetchTables(const Scores& scores, const OwnRows& own, const TileClasses& classes, Scalar bit);

} // namespace samebits::passes
