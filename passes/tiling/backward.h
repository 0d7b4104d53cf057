#pragma once

#include "passes/tiling/query_block.h"
#include "passes/tiling/row_terms.h"
#include "passes/tiling/table_form.h"

namespace samebits::passes {

/// What the two walks of the backward pass share: one by queries, one by keys.
class Backward {
public:
  Backward(PlanBuilder& plan, attn::AttentionGradOp op);

  /// Takes a term of a captured tensor's gradient: the sum's number, and the operands of `attn.accumulate`.
  using OnTerm = function_ref<void(int sum, Scalar term, Scalar guard, ArrayRef<Scalar> indices)>;
  /// The position of the element at a row and a column of the scores' tile.
  using PlaceOf = function_ref<ScorePlace(Scalar row, Scalar column)>;

  /// Where a walk stands: at one tile of scores, which may have the queries along its rows or along its
  /// columns.
  struct Visit {
    const TileIterator& iterator;
    const TileClasses& classes;
    ScorePlace corner; ///< With the head.
    Scalar bit;
    int columns = 0;
    bool isWhole = false; ///< The code is for tiles that are not cut.

    Scalar first() const { return classes.firstOf(bit); }
    Scalar isCut() const { return isWhole ? bit.emitter().boolean(false) : classes.isCut(bit); }
  };

  struct Step {
    const Visit& visit;
    Value rows;
    Value products;
    Values terms;                        ///< Indexed by attn::RowTerm.
    const QueryBlock* queries = nullptr; ///< If they are the rows, tables may come in tiles.
    Scalar isShifted;                    ///< Whether a shift is not zero, if that is known.
    bool waitsHalfway = false;           ///< For the weights' gradients, once the first weights are known.
  };

  struct Walk {
    const Schedule& schedule;
    const OwnRows& own;
    Scalar headCount; ///< From the first of `own` on.
    Operand share;    ///< A bit for each tile of a sweep that this workgroup takes.
    function_ref<void(const TileClasses&)> beforeSweep;
    /// If set: the first and the end of the heads that it takes in a segment, counted from that of `own`.
    function_ref<std::pair<Scalar, Scalar>(const Segment&)> headsIn;
    /// If set, it runs each sweep, on some of what is carried.
    function_ref<Values(const Segment& inHead, ValueRange, function_ref<Values(ValueRange)> sweep)>
        aroundSweep;
  };

  /// Runs `step` on each tile that the rows meet: segment by segment, and head by head.
  Values walk(Tiles& tiles, const Walk& walk, ValueRange inits,
              function_ref<Values(const Visit&, ValueRange)> step);
  /// The softmax weights, which are zero where either position does not exist.
  Value weights(Tiles& tiles, const Step& step, PlaceOf placeOf);
  /// A masked position's difference may be NaN, from its value or from its query's delta, and a weight of
  /// zero would keep that.
  Value withoutMasked(Tiles& tiles, const Visit& visit, Value weights, Value differences);
  /// The gradient of one scaled product. `difference` is the weight's gradient less the row's delta.
  Scalar scoreGradient(const ScorePlace& place, Scalar product, Scalar weight, Scalar difference,
                       OnTerm onTerm = nullptr);

  /// The columns of dQ or dK that one walk sums.
  int sliceWidth() const;
  /// Carries values through the first columns of those slices.
  Values forEachSlice(ValueRange inits, function_ref<Values(Scalar first, ValueRange)> body);
  /// The same for a walk by keys, which has one slice unless it sums dK.
  void forEachSlice(bool withKey, function_ref<void(Scalar first)> body);
  /// Of the terms in a row's record, those of its dropout's generator.
  static ValueRange generatorIn(const Values& terms) {
    return ArrayRef(terms).drop_front(attn::RowTermCount);
  }

  int termCount() const { return static_cast<int>(*terms.shape.back().constant()); }
  /// The terms of the query at these indices, or zeros.
  Scalars recordAt(Scalars row, Scalar exists) const;
  /// The records of a block's `rows`, as a tile of one column for each term.
  Values termsOf(Tiles& tiles, const QueryBlock& own, Value rows) const;

  /// If a captured tensor's gradient has a walk of its own.
  std::optional<TableForm> tableFormOf(int sum);
  void walkByTable(int sum, const TableForm& form);
  /// In place of the walk by keys, where queries list their keys.
  void walkByLists(bool withKey, bool withValue);

  PlanBuilder& plan;
  attn::AttentionGradOp op;
  Scores scores;
  View outGradient;
  View terms;
  /// While no kernel has stored `terms`.
  std::optional<RowTerms> missingTerms;

private:
  /// `tile`, with `fill` wherever a position is masked, does not exist, or takes no part.
  Value cut(Tiles& tiles, const Step& step, PlaceOf placeOf, Value tile, double fill);
  /// Runs `body` on each modified score, and the elements of `more`.
  Value mapLogits(Tiles& tiles, const Step& step, PlaceOf placeOf, ValueRange more,
                  function_ref<Scalar(Scalar, ArrayRef<Scalar>)> body);
  Value weightsAfterOneBranch(Tiles& tiles, const Step& step, PlaceOf placeOf);
  Value weightsWithRareShifts(Tiles& tiles, const Step& step, PlaceOf placeOf);
};

} // namespace samebits::passes
