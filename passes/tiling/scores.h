#pragma once

#include "passes/tiling/sequences.h"

namespace samebits {

/// One position of one score matrix, inside a kernel. All are i32.
struct ScorePlace {
  Sequence queries;
  Sequence keys;
  Scalar head;
  Scalar query;
  Scalar key;
};

/// Positions `first` to `last` of one side, which end within `maxCount` of the multiple of 32 before them.
struct Span {
  Scalar first;
  Scalar last;
  int maxCount = 0;
};

/// One bit for each tile of a sweep.
struct TileClasses {
  Scalar visited; ///< The tile may keep a position.
  Scalar full;    ///< It keeps them all, and lies inside its sequence.

  Scalar isPartial(Scalar bit) const { return eq((full >> bit) & 1, 0); }
};

/// The share of a workgroup that owns a block of one head's queries.
struct QueryWork {
  RowBlock block;
  Scalar head;
  Scalar keyHead;
};

/// What the forward and the backward kernels of one attention share: its operands, its shape and its mods.
class Scores {
public:
  Scores(PlanBuilder& plan, attn::AttentionOp op);
  Scores(PlanBuilder& plan, attn::AttentionGradOp op);

  PlanBuilder& plan;
  Type element;
  int headSize = 0; ///< Padded, as is valueSize.
  int valueSize = 0;
  double scale = 1;
  Sequences queries;
  Sequences keys;
  View query; ///< With aligned rows and axes by head, as are key and value.
  View key;
  View value;
  Scalar heads;
  Scalar keyHeads;
  Scalar group; ///< The heads that share a key head.

  /// Deals blocks of `rows` queries to `heads * queries.blockCount(rows, 1)` workgroups.
  QueryWork queryWorkOf(Scalar workgroup, int rows) const;

  /// What a result of `modified` must be multiplied by to be a logit. Without a mod the scale is left
  /// to the exponential, which has a multiplication to spare.
  double unit() const { return scalesEarly() ? 1 : scale; }
  Scalar modified(Scalar product, const ScorePlace& place);
  Scalar keeps(const ScorePlace& place);
  /// Evaluates a region that takes the variables of a mod. `other` replaces further ops.
  Scalars evaluate(Region& region, const ScorePlace& place, Scalar score,
                   RegionCopy::Substitute other = nullptr);

  /// Classifies the `tileCount` tiles of `tileSize` that follow `start` on the side `swept`, against the
  /// workgroup's own positions on the other side, in `headCount` heads from `place.head` on. Position `start`
  /// must exist.
  TileClasses classify(attn::Side swept, const ScorePlace& place, Scalar headCount, const Span& own,
                       Scalar start, int tileSize, int tileCount);

private:
  /// The extremes of a mask's summary, as [head, granule, value, 2].
  struct Summary {
    View extremes;
    bool isPerHead = false;
    bool isPerSequence = false;
  };

  template <typename Op> void initialize(Op op, std::optional<Sequences> pagedKeys);
  bool scalesEarly() const;
  const Sequences& sequencesOf(attn::Side side) const { return side == attn::Side::Query ? queries : keys; }
  void summarise(attn::Side side);
  Scalars readExtrema(attn::ExtremaOp op, const ScorePlace& place, const Span& span);
  /// Whether the box may keep any position, and whether it keeps all.
  Scalars testBox(const ScorePlace& place, const std::array<Span, 2>& box);

  Region* scoreMod = nullptr;
  attn::MaskOp mask;
  std::array<Summary, 2> summaries;
};

} // namespace samebits
