#pragma once

#include "passes/tiling/schedule.h"
#include "passes/tiling/sequences.h"

namespace samebits {

/// One position of one score matrix, inside a kernel. All are i32.
struct ScorePlace {
  Sequence queries;
  Sequence keys;
  Scalar head;
  Scalar query;
  Scalar key;
  attn::Side columns = attn::Side::Key; ///< The side that runs along a row of the tile.
};

/// Positions `first` to `last` of one side, which end within `maxCount` of the multiple of 32 before them.
struct Span {
  Scalar first;
  Scalar last;
  int maxCount = 0;
};

/// A workgroup's own rows, on either side. They run through `spread` heads for each position.
struct OwnRows {
  ScorePlace origin; ///< With the first of the heads.
  RowBlock block;
  Scalar spread;
  int count = 0;

  /// The first row that the sequence does not have.
  Scalar end() const { return block.sequence.length * spread; }
  /// The positions of `rows` rows, from a multiple of that on.
  Span spanOf(Scalar first, int rows) const;
};

/// One bit for each tile of a sweep.
struct TileClasses {
  Scalar visited; ///< The tile may keep a position.
  Scalar full;    ///< It keeps them all, and lies inside its sequence.
  Scalar start;   ///< The first position of bit 0's tile.
  int stride = 0; ///< From there to the next bit's.

  Scalar isPartial(Scalar bit) const { return eq((full >> bit) & 1, 0); }
  Scalar firstOf(Scalar bit) const { return start + bit * stride; }
};

enum class Direction { Ascending, Descending };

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

  bool maskVariesByHead() const;
  /// The heads that share a block of queries in prefill: the group, unless that would cost more than it
  /// saves.
  Scalar spread() const;

  /// What a result of `modified` must be multiplied by to be a logit. Without a mod the scale is left
  /// to the exponential, which has a multiplication to spare.
  double unit() const { return scalesEarly() ? 1 : scale; }
  Scalar modified(Scalar product, const ScorePlace& place);
  Scalar keeps(const ScorePlace& place);
  /// Evaluates a region that takes the variables of a mod. `other` replaces further ops.
  Scalars evaluate(Region& region, const ScorePlace& place, Scalar score,
                   RegionCopy::Substitute other = nullptr);

  /// Classifies the tiles of one sweep against `own`. Position `start` of the other side must exist.
  TileClasses classify(const OwnRows& own, const Schedule& schedule, Scalar start, Direction direction);

private:
  /// The extremes of a mask's summary, as [head, granule, value, 2].
  struct Summary {
    View extremes;
    bool isPerHead = false;
    bool isPerSequence = false;
  };

  template <typename Op> void initialize(Op op, std::optional<Sequences> pagedKeys, ValueRange paging);
  bool scalesEarly() const;
  const Sequences& sequencesOf(attn::Side side) const { return side == attn::Side::Query ? queries : keys; }
  /// `operands` are all the tensors that set the sizes of the sequences.
  void summarise(attn::Side side, Values operands);
  void writeExtremes(attn::Side side, const Sequences& sequences);
  Scalars readExtrema(attn::ExtremaOp op, const ScorePlace& place, const Span& span);
  /// Whether the box may keep any position, and whether it keeps all.
  Scalars testBox(const ScorePlace& place, const std::array<Span, 2>& box);

  Region* scoreMod = nullptr;
  attn::MaskOp mask;
  std::array<Summary, 2> summaries;
};

} // namespace samebits
