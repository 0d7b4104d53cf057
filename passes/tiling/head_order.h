#pragma once

#include "passes/tiling/scores.h"

namespace samebits::passes {

/// Deals items of work to key heads. The head varies fastest: AMD's workgroups go to the chiplets in turn, so
/// each cache then serves few heads. Where one cache serves all, and long sequences would overflow it, heads
/// are taken a few at a time.
class HeadOrder {
public:
  /// All heads together.
  explicit HeadOrder(const Scores& scores) : keyHeads(scores.keyHeads), together(keyHeads) {}
  /// Each head has `items`, which read so many positions of one sequence between them.
  HeadOrder(const Scores& scores, Scalar items, Scalar positions);

  struct Place {
    Scalar keyHead;
    Scalar item; ///< Among the head's.
  };
  Place at(Scalar number) const;

private:
  Scalar keyHeads;
  Scalar items;
  Scalar together;
};

} // namespace samebits::passes
