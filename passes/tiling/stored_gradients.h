#pragma once

#include "passes/tiling/query_block.h"

namespace samebits::passes {

/// The gradients of the scores, on their way from the walk by queries to the walk by keys, which then sums dK
/// with one product in place of three. They are the operands that it would compute, so no bit changes.
///
/// They grow with the square of the length. So the walks take turns, on as many key heads as a bounded
/// workspace holds. Where those would be too few to fill the card, a launch does without.
class StoredGradients {
public:
  /// Both walks must cut the scores into the same squares.
  static bool suit(const Scores& scores);

  explicit StoredGradients(const Scores& scores);

  struct Round {
    /// In the walk by queries, if `guard`: a tile whose keys start at `firstKey`.
    void store(Tiles& tiles, const QueryBlock& own, Value tile, Scalar firstKey, Scalar guard) const;
    /// In the walk by keys: `rows` queries, against the block that starts at `firstKey`. Its keys are in the
    /// order of `Tiles::columnHeldAt`, and those that do not exist may hold anything.
    Value stage(Tiles& tiles, const ScorePlace& corner, Scalar firstKey, Scalar firstQuery, int rows) const;

    /// The number of a query head among those of the round.
    Scalar numberOf(Scalar head) const { return head - heads.first.i32() * scores->group.i32(); }

    const Scores* scores;
    HeadRange heads;
    Scalar isUsed;
    View memory; ///< [sequence, head of the round, block of keys, query, key]
  };

  Scalar isUsed;
  /// Unless it is used, the first has all heads.
  SmallVector<Round> rounds;
};

} // namespace samebits::passes
