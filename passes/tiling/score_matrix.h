#pragma once

#include "passes/tiling/sequences.h"

namespace samebits::passes {

/// One position of one score matrix, inside a kernel. All are i32.
struct ScorePlace {
  Sequence queries;
  Sequence keys;
  Scalar head;
  Scalar query;
  Scalar key;
  attn::Side columns = attn::Side::Key; ///< The side that runs along a row of the tile.

  Sequence& sequenceOf(attn::Side side) { return side == attn::Side::Query ? queries : keys; }
  const Sequence& sequenceOf(attn::Side side) const { return side == attn::Side::Query ? queries : keys; }
  Scalar positionOf(attn::Side side) const { return side == attn::Side::Query ? query : key; }
  ScorePlace movedTo(attn::Side side, Scalar position) const;
  Scalar exists() const { return queries.holds(query) && keys.holds(key); }
};

/// Positions `first` to `last` of one side, which end within `maxCount` of the multiple of 32 before them.
/// A `maxCount` of 0 sets no bound.
struct Span {
  Scalar first;
  Scalar last;
  int maxCount = 0;
};

struct Box {
  Span queries;
  Span keys;

  /// `own` is on the side that `place` has along a tile's rows.
  static Box of(const ScorePlace& place, const Span& own, const Span& columns) {
    return place.columns == attn::Side::Key ? Box{own, columns} : Box{columns, own};
  }
  const Span& spanOf(attn::Side side) const { return side == attn::Side::Query ? queries : keys; }
};

/// The tensors that set the shape of an attention's scores. All but the first two may be null.
struct ShapingOperands {
  Value query;
  Value key;
  Value queryOffsets;
  Value keyOffsets;
  Value pageTable;
  Value keyLengths;

  template <typename Op> static ShapingOperands of(Op op) {
    ShapingOperands operands{op.getQuery(), op.getKey(), op.getQueryOffsets(), op.getKeyOffsets()};
    if constexpr (requires { op.getPageTable(); }) {
      operands.pageTable = op.getPageTable();
      operands.keyLengths = op.getKeyLengths();
    }
    return operands;
  }
};

/// The positions of an attention: its sequences and heads, and the mods' view of them.
class ScoreMatrix {
public:
  ScoreMatrix(PlanBuilder& plan, const ShapingOperands& operands);

  PlanBuilder& plan;
  ShapingOperands operands;
  Sequences queries;
  Sequences keys;
  Scalar heads;

  const Sequences& sequencesOf(attn::Side side) const { return side == attn::Side::Query ? queries : keys; }
  /// With no position yet.
  ScorePlace cornerOf(Scalar batch, Scalar head) const { return {queries.at(batch), keys.at(batch), head}; }
  /// Evaluates a region that takes the variables of a mask. `other` replaces further ops.
  Scalars evaluate(Region& region, const ScorePlace& place, RegionCopy::Substitute other = nullptr) const;
  /// A table that serves every node of one direction with these operands and this mask.
  View tableFor(Value mask, StringRef name, function_ref<View()> make) const;
};

} // namespace samebits::passes
