#pragma once

#include "passes/tiling/mask.h"
#include "passes/tiling/softmax.h"
#include "passes/tiling/weighting.h"

namespace samebits::passes {

/// What the forward and the backward kernels of one attention share: its operands, its numerics and its mods.
class Scores : public ScoreMatrix {
public:
  template <typename Op>
  Scores(PlanBuilder& plan, Op op)
      : Scores(plan, ShapingOperands::of(op), op.getValue(), op.getMask(), op.getWeighting(),
               op.getScoreMod(), Scale(plan, op.getScale().convertToFloat(), op.getScaleInput())) {}
  Scores(const Scores&) = delete;
  Scores& operator=(const Scores&) = delete;

  View query; ///< With aligned rows and axes by head, as are key and value.
  View key;
  View value;
  Type element; ///< The query's, to which tiles of fp8 are widened.
  int headSize; ///< Padded, as is valueSize.
  int valueSize;
  Scalar keyHeads;
  Scalar group; ///< The heads that share a key head.
  Scale scale;
  /// Otherwise the scale is left to the exponential, which has a multiplication to spare.
  bool scalesEarly;
  Numerics numerics;
  Softmax softmax;
  Mask mask;
  Weighting weighting;
  /// Runs of the columns of query and key, each of which is one tile. Only the widest heads have two.
  SmallVector<View, 2> queryChunks;
  SmallVector<View, 2> keyChunks;
  /// If the value is a view of the key's first chunk, its first column there, and otherwise -1. It is unset
  /// unless kernels for such a view are worth compiling.
  Scalar valueColumnInKey;

  Region& scoreMod;

  bool isWide() const { return headSize > attn::widestSum; }

  /// Whether a load of the mod depends on each of `variables`, and passes the test if there is one.
  bool loadsBy(std::initializer_list<attn::Variable> variables,
               function_ref<bool(attn::LoadOp)> test = nullptr) const;

  /// The heads that share a block of queries in prefill: the group, unless that would cost more than it
  /// saves.
  Scalar spread() const;
  /// A score, in the softmax's unit. `loaded` is what those `loads` of the mod give.
  Scalar modified(Scalar product, const ScorePlace& place, ArrayRef<attn::LoadOp> loads = {},
                  ArrayRef<Scalar> loaded = {}) const;
  /// Evaluates a region that takes the variables of a score_mod. `other` replaces further ops.
  Scalars evaluateAt(Scalar score, Region& region, const ScorePlace& place,
                     RegionCopy::Substitute other = nullptr) const;

private:
  Scores(PlanBuilder& plan, const ShapingOperands& operands, Value value, Value mask, Value weighting,
         Region& scoreMod, const Scale& scale);
};

} // namespace samebits::passes
