#pragma once

#include "passes/tiling/score_matrix.h"

namespace samebits::passes {

/// Two bits for each block of an attention's scores: whether it may keep a position, and whether it keeps
/// all. They come from a mask's lists of blocks, or from a look at each position of a tabulated mask.
class BlockMap {
public:
  /// Adds to `jobs` what fills it.
  BlockMap(const ScoreMatrix& matrix, attn::MaskOp mask, Jobs& jobs);

  struct State {
    Scalar visited;
    Scalar full;
  };

  struct Cover {
    State any;
    State all;
  };

  /// Of the block that holds a position. Any position is safe to ask for.
  State at(const ScorePlace& place) const;
  /// The same, for a position among the `count` columns of a tile that starts at `first`.
  State inTile(const ScorePlace& place, Scalar first, int count) const;
  Cover over(const ScorePlace& place, const Box& box) const;

private:
  int sizeOf(attn::Side side) const { return side == attn::Side::Query ? rowSize : columnSize; }
  Scalar readWord(const ScorePlace& place, Scalar row, Scalar word) const;
  void readLists(attn::MaskOp mask, ArrayRef<Scalar> point) const;
  void tabulate(attn::MaskOp mask, ArrayRef<Scalar> point) const;

  const ScoreMatrix* matrix;
  int rowSize;
  int columnSize;
  /// [batch, head, row, word]. The low half of a word has the first bit of 32 blocks, and the high half the
  /// second.
  View words;
};

} // namespace samebits::passes
