#pragma once

#include "passes/tiling/scores.h"
#include "passes/tiling/softmax.h"

namespace samebits {

/// What the two walks of the backward pass share: one by queries, one by keys.
class Backward {
public:
  Backward(PlanBuilder& plan, attn::AttentionGradOp op);

  /// Takes a term of a captured tensor's gradient: the sum's number, and the operands of `attn.accumulate`.
  using OnTerm = function_ref<void(int sum, Scalar term, Scalar guard, ArrayRef<Scalar> indices)>;
  /// The position of the element at a row and a column of the scores' tile.
  using PlaceOf = function_ref<ScorePlace(Scalar row, Scalar column)>;

  /// One tile of scores, which may have the queries along its rows or along its columns.
  struct Step {
    Value rows;
    Scalar firstColumn;
    int columns = 0;
    Scalar isPartial;
    Value products;
    Values terms; ///< Indexed by attn::RowTerm.
  };

  /// Runs `step` on each tile that `own` meets: sweep by sweep, in each of `headCount` heads from its own on.
  /// `share` has a bit for each tile of a sweep that this workgroup takes.
  Values walk(Tiles& tiles, const Schedule& schedule, const OwnRows& own, Scalar headCount, Operand share,
              ValueRange inits,
              function_ref<Values(Scalar head, Scalar first, Scalar isPartial, ValueRange)> step);
  /// The softmax weights, which are zero where either position does not exist.
  Value weights(Tiles& tiles, const Step& step, PlaceOf placeOf);
  /// The gradient of one scaled product.
  Scalar scoreGradient(const ScorePlace& place, Scalar product, Scalar weight, Scalar weightGradient,
                       Scalar delta, OnTerm onTerm = nullptr);

  /// The gradient of the query, if `withQuery`, and those of captured tensors.
  void walkByQueries(bool withQuery);
  void walkByKeys(bool withKey, bool withValue);

  PlanBuilder& plan;
  attn::AttentionGradOp op;
  Scores scores;
  Softmax softmax;
  View outGradient;
  View terms;

private:
  Value weightsWithRareShifts(Tiles& tiles, const Step& step, PlaceOf placeOf);
};

} // namespace samebits
