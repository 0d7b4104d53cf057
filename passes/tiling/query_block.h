#pragma once

#include "passes/tiling/scores.h"

namespace samebits {

/// The queries of one workgroup. A row is named by its number in the sequence.
struct QueryBlock : OwnRows {
  Scalar keyHead;

  Scalar exists(Scalar row) const { return row < end(); }
  ScorePlace placeOf(Scalar row, Scalar key) const;
  /// In a view by head.
  Scalars indicesOf(Scalar row) const;
  /// The row that stands at `place` in a tile. A taller tile than the block repeats it.
  Scalar rowAt(const Tiles& tiles, Scalar place) const;
  Value numbers(Tiles& tiles) const;

  /// The last row stands in for those past the end, which saves a branch.
  Value load(Tiles& tiles, const View& view) const;
  void store(Tiles& tiles, Value tile, const View& view, Operand firstColumn = 0) const;
};

/// All queries, cut into blocks of `rows` rows that run through `spread` heads of a group for each position.
class QueryBlocks {
public:
  QueryBlocks(const Scores& scores, int rows, Scalar spread) : scores(scores), rows(rows), spread(spread) {}

  Scalar count() const;
  /// In a kernel: runs `body` on the block of this number, unless it has no row.
  void take(Scalar number, function_ref<void(const QueryBlock&)> body) const;

private:
  const Scores& scores;
  int rows;
  Scalar spread;
};

} // namespace samebits
