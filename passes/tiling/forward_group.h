#pragma once

#include "passes/tiling/epilogue.h"
#include "passes/tiling/prologue.h"
#include "passes/tiling/second_pass.h"
#include "passes/tiling/segment_spill.h"

namespace samebits::passes {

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
  /// Without a `prologue`, it loads its queries.
  ForwardGroup(Scores& scores, const Schedule& schedule, const QueryBlock& own,
               const Prologue* prologue = nullptr, bool isSecondPass = false);

  Schedule schedule;
  TileIterator keyTiles;

  /// Those that the rows run through.
  Scalar heads() const { return own.spread; }
  RowTiles empty();
  TileClasses classify(const Segment& keys);
  /// The softmax of one segment alone. Its weighted sum starts from `zeros`.
  RowTiles sweepSegment(const TileClasses& classes, Value zeros);
  /// Classifies and sweeps segment `number`. Empty if it has no tile to visit.
  RowTiles segmentAlone(Scalar number);
  RowTiles merge(const RowTiles& earlier, const RowTiles& later, const SegmentSpill& area);
  Value scaled(Value tile, Value factor);
  Scalar findsNonFinite(const SecondPass& pass, Value weighted);

  /// To shared memory, and what does not fit there to `area`; unless the registers keep it.
  void spill(Value tile, const SegmentSpill& area);
  /// Leaves a segment's results to a merge. The last axis of `sums` takes the reference and the sum.
  void save(const RowTiles& state, const View& weighted, const View& sums, Scalar isSpoilt);
  Value applyEpilogue(Epilogue& epilogue, ArrayRef<View> operands, Value result, Value lse);
  /// Of a tile like RowTiles::weighted.
  void store(Value tile, const View& view);
  /// Runs `body` on each row's indices and its elements of `inputs`, and gives its results as tiles.
  /// `isOwn` holds for one copy of each row that exists.
  Values forEachRow(ValueRange inputs,
                    function_ref<Scalars(ArrayRef<Scalar> indices, ArrayRef<Scalar>, Scalar isOwn)> body);

private:
  /// The state within a segment, where each lane has its own part of the sum. The last two follow from the
  /// reference, and are kept to save their instructions.
  struct Running : RowTiles {
    Value offset;
    Value alarm;

    static Running of(ValueRange values) { return {RowTiles::of(values), values[3], values[4]}; }
    Values carried() const { return {reference, sum, weighted, offset, alarm}; }
    Values with(Value tile) const { return {reference, sum, weighted, offset, alarm, tile}; }
  };

  /// The results of `raise`.
  enum Raised { Reference, Rescaling, Shift, Offset, Alarm };

  /// Of the value, for this wave.
  Scalar firstColumn() const { return copy * valueColumns; }
  View ownColumnsOf(const View& view) const;
  bool readsFp8(const View& view) const;

  // forward_step.cpp
  Value stage(const View& view, Scalar first, function_ref<Scalar(Scalar row)> omits = nullptr);
  Value dropped(Value weights, Scalar first);
  /// In f32, and the same in every row.
  Value valueRow(Scalar position);
  Values stageKeys(Scalar first);
  /// `weights` are those of the staged rows from `firstKey` on.
  Value addValues(Value weighted, Value weights, Value staged, int firstKey = 0);
  /// Adds the tile's values, but for those rows that are not finite, which it adds one by one.
  Value addValuesWithCare(Value weighted, Value weights, Scalar first, const NonFiniteKeys::InTile& apart);
  /// The logits of `products`, whose keys start at `first`, in the tile of `bit`.
  Value logitsOf(Value products, Scalar first, const TileClasses& classes, Scalar bit);
  Scalar alarms(Value largest, const Running& state);
  Scalar differsFrom(Value tile, double value);
  Values raise(Value reference, Value largest);
  Value copied(Value tile);
  Value amongAccumulators(Value tile);
  Value rescaled(Value weighted, Value factor);
  Value times(Value tile, Value factor);
  Value minus(Value tile, Value shift);
  Value weightsOf(Value logits, Value offset);
  /// The carried state and the shifted logits, once each row that has outgrown its reference has moved it.
  Values follow(const Running& state, Value logits, Value largest);
  /// Takes the carried state and the logits, and gives that state and the weights that meet the values.
  Values weigh(ValueRange now, Scalar first, bool waitsHalfway);
  /// Whether a row has no reference, or a shift. Any other seldom has to move its own, so a step may guess
  /// that.
  Scalar mustFollow(const Running& state);
  Scalar hasGuessedWrong(const Running& before, const Running& after);
  /// Replaces the factor that stands in for the weighted sum by its product with that sum.
  Values payFactor(Value pending, const Running& before, ValueRange owing);
  Running step(Running state, const TileClasses& classes, Scalar bit);

  // forward_shared_steps.cpp
  Running splitStep(Running state, const TileClasses& classes, Scalar bit);
  Running ledStep(Running state, const TileClasses& classes, Scalar bit);

  Scores& scores;
  Emitter& emit;
  const Softmax& softmax;
  Tiles tiles;
  QueryBlock own;
  int valueColumns; ///< Those that one wave sums.
  Scalar copy;      ///< Which of the tiles' copies of the rows this wave has.
  Value rows;
  Values query;
  Values generator; ///< Of dropout.
  bool isSecondPass;
  // Of the segment that is being swept.
  Segment segment;
  std::optional<NonFiniteKeys> nonFinite;
};

} // namespace samebits::passes
