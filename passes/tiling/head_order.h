#pragma once

#include "passes/tiling/scores.h"

namespace samebits::passes {

/// The key heads that one launch takes.
struct HeadRange {
  Scalar first;
  Scalar count;

  static HeadRange all(const Scores& scores) { return {scores.plan.emit.i64(0), scores.keyHeads}; }
};

/// Deals items of work to key heads. The head varies fastest: AMD's workgroups go to the chiplets in turn, so
/// each cache then serves few heads. Where one cache serves all, and long sequences would overflow it, heads
/// are taken a few at a time.
class HeadOrder {
public:
  /// All heads together.
  explicit HeadOrder(const Scores& scores) : heads(HeadRange::all(scores)), together(heads.count) {}
  /// Each head has `items`, in so many sequences, whose items each read so many positions between them.
  HeadOrder(const Scores& scores, const HeadRange& heads, Scalar items, Scalar sequences, Scalar positions);

  struct Place {
    Scalar keyHead;
    Scalar item; ///< Among the head's.
  };
  Place at(Scalar number) const;

private:
  HeadRange heads;
  Scalar items;
  Scalar together;
  /// If set, the number of sequences, which then take turns so that a table that they share is fetched once.
  Scalar interleaved;
};

} // namespace samebits::passes
