#pragma once

#include "passes/tiling/plan_builder.h"

namespace samebits::passes {

/// The runs of a matrix's rows that each meet a weight of their own.
///
/// They are equally long, or end at offsets that only kernels can read. Rows past the last offset then make
/// one more group, which has no weight.
class RowGroups {
public:
  /// All are i32.
  struct Rows {
    Scalar group;
    Scalar first;
    Scalar end; ///< Of the group.
  };

  RowGroups(PlanBuilder& plan, Scalar rows, Scalar count, Value offsets);

  Scalar count() const { return groupCount; }
  bool isRagged() const { return ends.has_value(); }
  Scalar averageLength() const { return ceilDiv(rows, maxOf(groupCount, 1)); }
  Rows at(Scalar group) const;

  /// Each group starts a new block of `size` rows. Some blocks of ragged groups are empty.
  Scalar blockCount(int size) const;
  Scalar firstBlockOf(const Rows& whole, int size) const;
  Rows block(Scalar number, int size) const;

  /// In a kernel: has the launch fail if this offset, which need not exist, is out of order.
  void checkOffset(Scalar number) const;

private:
  PlanBuilder& plan;
  Scalar rows;
  Scalar groupCount;
  Value offsets;
  std::optional<View> ends;
};

} // namespace samebits::passes
