#pragma once

#include "passes/tiling/summary.h"

namespace samebits::passes {

/// Where each row's document starts on the other side. Tiles count from there, so that the bits of a document
/// do not depend on what precedes it.
///
/// A key's document starts among the queries where that of the query at its own position does, if the
/// sequence has as many queries as keys, and otherwise at the first query with its id.
class Origins {
public:
  Origins() = default;
  /// Adds what fills its tables to `early`, and to `late`, which must run afterwards.
  Origins(const ScoreMatrix& matrix, attn::MaskOp mask, Jobs& early, Jobs& late);

  bool exist() const { return matrix != nullptr; }
  bool varyByRow() const { return isPerRow; }
  /// A given origin may lie anywhere, so among keys it stands for one at or before 0 that puts tiles in the
  /// same places.
  bool mayBeNegative() const { return isGiven; }
  /// Whether no key before its query's origin is kept.
  bool encloseKeys() const { return encloses; }
  /// Among the columns of `place`, for its row, which must exist.
  Scalar of(const ScorePlace& place) const;
  /// For a query that exists: its origin as an i64, with none of the liberties that tiles can take.
  Scalar documentStart(const ScorePlace& place) const;

private:
  /// Makes the table of each row's origin among `columns`.
  void tabulate(attn::Side columns, Scalar needed, Jobs& early, Jobs& late);
  void writeOrigins(attn::Side columns, const Summary& ids, ArrayRef<Scalar> point) const;
  Scalar idAt(attn::Side side, const ScorePlace& place, Scalar position) const;
  /// A whole wave looks for the first of the columns with this id.
  Scalar search(const ScorePlace& place, const Summary& ids, Scalar id) const;
  Scalar amongKeys(const ScorePlace& place, Scalar guard) const;
  Scalar read(attn::Side columns, const ScorePlace& place, Scalar guard) const;

  const ScoreMatrix* matrix = nullptr;
  attn::MaskOp mask;
  bool isPerRow = false;
  bool isGiven = false;
  bool encloses = false;
  bool hasIds = false;
  std::array<std::optional<View>, 2> tables; ///< [sequence, row], by the side that they point into.
};

} // namespace samebits::passes
