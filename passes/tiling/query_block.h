#pragma once

#include "passes/tiling/head_order.h"
#include "passes/tiling/tile_iterator.h"

namespace samebits::passes {

/// The queries of one workgroup. A row is named by its number in the sequence.
struct QueryBlock : OwnRows {
  Scalar keyHead;

  Scalar exists(Scalar row) const { return row < end(); }
  Scalar hasRows() const { return exists(block.first); }
  ScorePlace placeOf(Scalar row, Scalar key) const;
  /// In a view by head.
  Scalars indicesOf(Scalar row) const;
  /// The row that stands at `place` in a tile. A taller tile than the block repeats it.
  Scalar rowAt(const Tiles& tiles, Scalar place) const;
  Value numbers(Tiles& tiles) const;

  /// The last row stands in for those past the end, which saves a branch.
  /// With a `mapper`, the copy engine may bring the operand of a product.
  Value load(Tiles& tiles, const View& view, PlanBuilder* mapper = nullptr) const;
  Values load(Tiles& tiles, ArrayRef<View> chunks, PlanBuilder* mapper = nullptr) const;
  /// Once, for all of its copies in a taller tile. Only asynchronous products can take that.
  Values stage(Tiles& tiles, ArrayRef<View> chunks) const;
  /// Has the producer, which runs ahead, bring the rows to the cache.
  void prefetch(const Target& target, const View& view) const;
  void store(Tiles& tiles, Value tile, const View& view, Operand firstColumn = 0) const;

private:
  RowPlace placeIn(const View& view, Scalar row) const;
};

/// All queries, cut into blocks of `rows` rows that run through `spread` heads of a group for each position.
/// A query that lists its keys shares a block with no other.
class QueryBlocks {
public:
  QueryBlocks(const Scores& scores, int rows, Scalar spread);
  /// Only those of some key heads.
  QueryBlocks(const Scores& scores, int rows, Scalar spread, const HeadRange& range);
  /// Only as many blocks of each sequence as it has in `numbering`.
  QueryBlocks(const Scores& scores, Sequences numbering, int rows, Scalar spread);

  Scalar count() const;
  /// For dense numbering: the blocks of one sequence, and the number of its first.
  Scalar countInSequence() const { return ceilDiv(numbering.capacity() * spread, rows) * (heads / spread); }
  Scalar firstOf(Scalar batch) const {
    return (numbering.count().i32() - 1 - batch) * countInSequence().i32();
  }
  /// In a kernel: the block of this number, which may have no row.
  QueryBlock at(Scalar number) const;

private:
  QueryBlock withList(Scalar number) const;

  const Scores& scores;
  Sequences numbering;
  int rows;
  Scalar spread;
  Scalar heads;
  HeadOrder order;
};

} // namespace samebits::passes
