#pragma once

#include "passes/tiling/key_list.h"
#include "passes/tiling/plan_builder.h"
#include "passes/tiling/tiles.h"

namespace samebits::passes {

/// One sequence of one side, inside a kernel. All are i32.
struct Sequence {
  Scalar batch;
  Scalar begin; ///< Its first row in a packed tensor, else 0.
  Scalar length;
  Scalar end;               ///< Where the tiles that are being visited stop: at the length, or at the origin.
  Scalar origin;            ///< The position that tiles count from, if that may not be 0.
  bool startsEarly = false; ///< The origin may be negative, and so may a tile's first positions.
  /// If set, positions count along it up to `end`, and only `length` is the sequence's own.
  std::optional<KeyList> list;

  Scalar holds(Scalar position) const {
    return startsEarly ? position >= 0 && position < end : position < end;
  }
};

/// Rows `first` and up of a sequence.
struct RowBlock {
  Sequence sequence;
  Scalar first;
};

/// How the queries or the keys of a batch are stored: dense, packed or paged. This is all that differs
/// between the three, which is why their results have the same bits.
///
/// Offsets, lengths and page numbers come from the user's tensors, so each is clamped before it is used.
/// TableCheck reports those that had to be.
class Sequences {
public:
  static Sequences dense(Scalar count, Scalar length);
  static Sequences packed(const View& offsets, Scalar total);
  static Sequences paged(const View& table, const View& lengths, const View& pool);

  bool isDense() const { return !offsets && !lengths; }
  bool isPacked() const { return offsets.has_value(); }
  Scalar count() const { return sequenceCount; }
  /// The most positions that one sequence can have.
  Scalar capacity() const { return positions; }
  /// A bound on the positions of all sequences together.
  Scalar total() const { return isPacked() ? positions : positions * sequenceCount; }

  /// The axis of a stored tensor along which positions run.
  int positionAxis() const;
  /// A stored tensor with its axes as [batch or page, head, position, ...].
  View byHead(const View& stored) const;
  /// The same for a tensor that is shaped like `lse`.
  View rowsByHead(const View& stored) const;

  Sequence at(Scalar batch) const;
  /// Indices of a row in a view from `byHead`, unless paged.
  static Scalars indicesOf(const Sequence& sequence, Scalar head, Scalar position);
  /// A row of a view from `byHead`, in any storage.
  RowPlace rowOf(const View& view, const Sequence& sequence, Scalar head, Scalar position) const;
  /// A tile of such a view, from position `first` on. The rows that `omits` names are zero. With a `mapper`,
  /// a whole tile goes through a tensor map.
  Value stage(Tiles& tiles, Type element, const View& view, const Sequence& sequence, Scalar head,
              Scalar first, int tileRows, int tileColumns, function_ref<Scalar(Scalar row)> omits = nullptr,
              PlanBuilder* mapper = nullptr) const;

  // Sequences are cut into blocks of `size` rows, each position giving `spread` rows, and the blocks are
  // numbered through. A few numbers name no block: their `first` lies past the sequence's end.
  Scalar blockCount(int size, Scalar spread) const;
  Scalar firstBlockOf(const Sequence& sequence, int size, Scalar spread) const;
  RowBlock locate(Scalar number, int size, Scalar spread) const;

private:
  Scalar sequenceCount;
  Scalar positions;
  std::optional<View> offsets;
  std::optional<View> lengths;
  std::optional<View> table;
};

} // namespace samebits::passes
