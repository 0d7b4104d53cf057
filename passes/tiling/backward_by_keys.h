#pragma once

#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/key_group.h"

namespace samebits::passes {

/// The launches that sum dK, dV or both.
class KeyWalk {
public:
  /// `mayRead` if stored gradients may be its input.
  KeyWalk(Backward& backward, bool withKey, bool withValue, bool mayRead = false);

  /// Each head is taken by one of these two.
  void launch(Scalar needed);
  void launch(const StoredGradients::Round& round);
  void finish();

private:
  /// Whether each part of a block may have a workgroup of its own.
  Scalar maySplit() const;
  void launch(const Schedule& chosen, const HeadRange& heads, Scalar needed,
              const StoredGradients::Round* round);

  Backward& backward;
  Scores& scores;
  PlanBuilder& plan;
  Schedule schedule;
  Sequences owners; ///< The sequences that have keys of their own.
  Scalar sharers;   ///< Those that read the keys of one owner.
  Scalar blocks;    ///< Of the usual size, in all heads.
  bool isOrdered;
  KeyGradients sums;
  SmallVector<AlignedRows, 2> results;
};

} // namespace samebits::passes
