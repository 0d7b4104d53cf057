#pragma once

#include "passes/tiling/backward.h"

namespace samebits::passes {

/// The order of dK and dV. A block of keys makes a sweep for each segment of queries and each head of its
/// group. A few sweeps in a row are one part, which is summed from zero, and the parts are added in order.
///
/// Usually one workgroup takes all the parts of a block, and keeps the sum of the earlier ones in the
/// workspace. Where whole blocks would leave much of a GPU idle, each part has a workgroup of its own, and a
/// second kernel adds them. Both give the same bits.
class QueryParts {
public:
  /// Each of `blocks` sums tiles of these `widths`, once for each of `slices`. Unless `maySplit`, the order
  /// of a block's sweeps is more than that of their segments and heads.
  QueryParts(const Scores& scores, int rows, ArrayRef<int> widths, Scalar blocks, int slices,
             Scalar maySplit);

  /// The most parts that a block has.
  static Scalar mostIn(const Scores& scores);
  /// The workgroups for each block.
  Scalar shares() const { return shareCount; }
  /// The items of work, heaviest first.
  Scalar itemAt(Scalar rank) const;
  /// The part that this item of work takes, or -1 for all.
  Scalar shareOf(Scalar item) const;

  /// In a kernel: one slice of one item of work.
  struct Place {
    Tiles& tiles;
    Scalar item; ///< For `gather`, the block.
    Scalar slice;
  };

  using Store = function_ref<void(size_t sum, Value whole)>;

  /// The heads of the group, by their number in it, that the workgroup of this share takes in a segment.
  std::pair<Scalar, Scalar> membersOf(Scalar share, const Segment& segment) const;
  /// What a walk carries: sums that start from `zeros`, and the state of the parts.
  Values start(ValueRange zeros) const;
  /// Runs `sweep` on the sums, after setting aside those of an earlier part.
  Values visit(const Place& place, const Segment& inHead, ValueRange carried,
               function_ref<Values(ValueRange)> sweep) const;
  /// Hands the whole sums to `store`, or leaves one share of them for `gather`.
  void finish(const Place& place, Scalar share, ValueRange carried, Store store) const;
  void gather(const Place& place, Store store) const;

private:
  Scalar sweepsBefore(const Segment& segment) const;
  RowPlace rowIn(const Place& place, size_t sum, Scalar row, int column, Scalar exists) const;
  void save(const Place& place, size_t sum, Value tile) const;
  Value addSaved(const Place& place, size_t sum, Scalar exists, Value tile) const;

  const Scores& scores;
  Emitter& emit;
  SmallVector<int, 2> widths;
  Scalar blockCount;
  Scalar shareCount;
  View saved; ///< [item, slice, run, row, column in the run]
};

} // namespace samebits::passes
