#pragma once

#include "passes/tiling/query_block.h"
#include "passes/tiling/softmax.h"

namespace samebits {

/// The state of the softmax of a workgroup's rows.
struct RowTiles {
  Value reference;
  Value sum;
  Value weighted; ///< The weighted sum of values.

  static RowTiles of(ValueRange values) { return {values[0], values[1], values[2]}; }
  Values values() const { return {reference, sum, weighted}; }
};

/// What one workgroup of the forward pass does to its tiles.
class ForwardGroup {
public:
  ForwardGroup(Scores& scores, const Schedule& schedule, const QueryBlock& own);

  Scalar keyCount() const { return own.origin.keys.length; }
  RowTiles empty();
  TileClasses classify(Scalar start);
  /// The softmax of one segment alone. Its weighted sum starts from `zeros`.
  RowTiles sweepSegment(const TileClasses& classes, Value zeros);
  RowTiles merge(const RowTiles& earlier, const RowTiles& later);
  Value scaled(Value tile, Value factor);

  /// `parking` is [batch, block's heads, row, run, element].
  void park(Value tile, const View& parking);
  Value unpark(const View& parking);
  /// Of a tile like RowTiles::weighted.
  void store(Value tile, const View& view);
  /// Runs `body` on each row's indices and its elements of `inputs`, and gives its results as tiles.
  /// `isOwn` holds for one copy of each row that exists.
  Values forEachRow(ValueRange inputs,
                    function_ref<Scalars(ArrayRef<Scalar> indices, ArrayRef<Scalar>, Scalar isOwn)> body);

private:
  struct Running;

  RowPlace parkedRow(const View& parking, Scalar place) const;
  Value stage(const View& view, Scalar first, int columns);
  /// The logits of `products`, whose keys start at `first`.
  Value logitsOf(Value products, Scalar first, Scalar isPartial);
  Scalar alarms(Value largest, const Running& state);
  Scalar differsFrom(Value tile, double value);
  Values raise(Value reference, Value largest);
  Value copied(Value tile);
  Value amongAccumulators(Value tile);
  Value rescaled(Value weighted, Value factor);
  Value times(Value tile, Value factor);
  Value minus(Value tile, Value shift);
  Value weightsOf(Value logits, Value offset);
  Running step(Running state, Scalar first, Scalar isPartial);
  Running splitStep(Running state, Scalar first, Scalar isPartial);

  Scores& scores;
  Emitter& emit;
  Schedule schedule;
  Softmax softmax;
  Tiles tiles;
  QueryBlock own;
  int valueColumns; ///< Those that one wave sums.
  Scalar wave;
  Value rows;
  Value query;
};

} // namespace samebits
