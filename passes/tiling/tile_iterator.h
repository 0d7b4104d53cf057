#pragma once

#include "passes/tiling/schedule.h"
#include "passes/tiling/scores.h"

namespace samebits::passes {

/// A workgroup's own rows, on either side. They run through `spread` heads for each position.
struct OwnRows {
  ScorePlace corner; ///< With the first of the heads.
  RowBlock block;
  Scalar spread;
  int count = 0;
  bool startsAnywhere = false; ///< And not only at a multiple of `count`.

  /// The first row that the sequence does not have.
  Scalar end() const { return block.sequence.length * spread; }
  /// The positions of `rows` rows, from a multiple of that past the block's start.
  Span spanOf(Scalar first, int rows) const;
};

/// The columns that one sweep takes.
struct Segment {
  ScorePlace corner; ///< Whose columns have the segment's origin and end.
  Scalar start;
  Scalar isMixed; ///< Some rows have another origin, and take no part.
  Span rows;      ///< From the first position that takes part to the last, if origins vary by row.
};

enum class TileOrder { Ascending, Descending };

/// One bit for each tile of a segment.
struct TileClasses {
  Segment segment;
  Scalar visited; ///< The tile may keep a position.
  Scalar full;    ///< It keeps them all, and lies inside its sequence.
  Scalar plain;   ///< The mask's plain part alone decides, if it has one.
  Scalar start;   ///< The first position of bit 0's tile.
  int stride = 0; ///< From there to the next bit's.

  Scalar isPartial(Scalar bit) const { return eq((full >> bit) & 1, 0); }
  /// Whether it is partial, or some rows take no part.
  Scalar isCut(Scalar bit) const { return isPartial(bit) || segment.isMixed; }
  Scalar firstOf(Scalar bit) const { return start + bit * stride; }
};

/// Finds the tiles that a workgroup's rows must visit, with no list of them in memory.
///
/// Segments count from a row's origin. Columns before that come first, in segments of their own. Rows with
/// several origins make one pass for each.
class TileIterator {
public:
  TileIterator(const Scores& scores, const OwnRows& own, const Schedule& schedule);

  using Visit = function_ref<Values(const Segment&, ValueRange)>;

  /// Carries values through the segments that may keep a position in one of `headCount` heads.
  Values forEachSegment(Scalar headCount, ValueRange inits, Visit visit) const;
  /// For rows of one origin: visits the segment of this number, if there is one.
  Values visitSegment(Scalar number, ValueRange otherwise, Visit visit) const;
  /// A bound on those numbers, for so many keys.
  static Scalar segmentsIn(const Scores& scores, Scalar keyCount);

  /// Each lane tests one tile.
  TileClasses classify(const Segment& segment, TileOrder order) const;
  /// Emits a copy of a tile in which only the positions that a predicate keeps are left.
  using KeepOnly = function_ref<Value(Value tile, function_ref<Scalar(const ScorePlace&)> keeps)>;
  /// Applies as much of the mask as the tile of `bit` needs, which must be cut. It has `count` columns from
  /// `first` on.
  Value applyMask(const TileClasses& classes, Scalar bit, Scalar first, int count, Value tile,
                  KeepOnly keepOnly) const;
  /// Whether the row of `place` takes part in the segment.
  Scalar takesPart(const Segment& segment, const ScorePlace& place) const;

  /// Whether the sequence has all the rows by which tiles are judged.
  Scalar hasAllRows() const { return firstJudged() + judgedRows() <= own.end(); }

private:
  class Pass;

  int judgedRows() const { return std::max(schedule.judgedRows, own.count); }
  Scalar firstJudged() const;
  bool usesPlainPart() const;
  Scalar originAt(Scalar position) const;
  /// The origin of each position of the rows, a wave's worth at a time, and `behind` positions earlier.
  Scalars originsOfRows(int behind) const;
  Span rowsWithOrigin(Scalar origin) const;
  Values forEachSegmentOf(const Pass& pass, Scalar headCount, ValueRange inits, Visit visit) const;
  Mask::Verdict testInHeads(const ScorePlace& place, Scalar headCount, const Box& box) const;

  const Scores& scores;
  Emitter& emit;
  OwnRows own;
  Schedule schedule;
};

} // namespace samebits::passes
