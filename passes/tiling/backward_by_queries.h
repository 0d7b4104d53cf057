#pragma once

#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/backward.h"
#include "passes/tiling/scattered_sum.h"
#include "passes/tiling/second_pass.h"
#include "passes/tiling/stored_gradients.h"

#include <map>

namespace samebits::passes {

/// A workgroup owns a block of queries and walks the keys in order.
class QueryWalk {
public:
  /// What one kernel of the walk adds to.
  struct Sums {
    std::optional<View> query;
    std::map<int, View> byRow;
    std::map<int, ScatteredSum> scattered;
    int pass = 0; ///< Of the scattered sums.
    bool isSecondPass = false;
    const StoredGradients::Round* round = nullptr;
  };

  /// `captured` are the numbers of those sums that it takes.
  QueryWalk(Backward& backward, bool withQuery, ArrayRef<int> captured,
            const StoredGradients* stored = nullptr);

  /// Either this, or the next for each round.
  void launch();
  void launch(const StoredGradients::Round& round);
  void finish();

private:
  bool ownsRows() const { return sums.query || !sums.byRow.empty(); }
  Scalar notesFor(const HeadRange& heads) const;
  void launch(const HeadRange& heads, const Sums& added);

  Backward& backward;
  Scores& scores;
  PlanBuilder& plan;
  Schedule schedule;
  Scalar spread;
  Scalar notesTaken; ///< By the launches so far.
  Sums sums;
  int passes = 1;
  std::optional<AlignedRows> queryGradient;
  std::optional<SecondPass> secondPass;
};

} // namespace samebits::passes
