#pragma once

#include "passes/tiling/query_block.h"

namespace samebits::passes {

/// Where a block's weighted sum of its earlier segments waits during a later one, if neither registers nor
/// shared memory hold it. Workgroups that draw their items have a place each, and all of those stay in the
/// cache. Otherwise each query has one.
class SegmentSpill {
public:
  SegmentSpill(const Scores& scores, const Choices& choices, Scalar needed);

  /// Whether the sum leaves the registers.
  bool isUsedBy(const Schedule& schedule) const;
  /// Of the row at `place` in the tiles, from `column` on.
  RowPlace locate(const Tiles& tiles, const QueryBlock& own, Scalar place, Scalar column) const;

private:
  const Scores& scores;
  bool isByWorkgroup;
  View area; ///< By query, it is [batch, block's heads, row, run, element].
};

} // namespace samebits::passes
