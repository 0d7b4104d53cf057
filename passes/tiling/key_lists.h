#pragma once

#include "passes/tiling/score_matrix.h"

namespace samebits::passes {

/// The lists of keys of all queries. One small kernel applies the mask to them, and leaves a bit for each
/// position, so the others never evaluate it.
class KeyLists {
public:
  /// Adds to `jobs` what fills those bits.
  KeyLists(const ScoreMatrix& matrix, attn::MaskOp mask, Jobs& jobs);

  int64_t keysPerEntry() const { return block; }
  /// The positions of each list.
  Scalar length() const { return entries.shape[3] * block; }
  /// How many neighbouring heads surely share both a list and a key head, of which `group` share the latter.
  Scalar sharers(Scalar group) const;
  /// In a kernel: `corner`, with the list of this query for its keys.
  ScorePlace listOf(ScorePlace corner, Scalar query) const;
  /// Runs `body` in a thread of its own for each run of positions of each list, in so many heads.
  Job forEachRun(Scalar heads, std::function<void(const ScorePlace& first)> body) const;

private:
  void applyMask(attn::MaskOp mask, const ScorePlace& first) const;

  const ScoreMatrix* matrix;
  int64_t block;
  /// Both are [batch, head, query, ...], with as few heads as tell the lists apart.
  View entries;
  View kept;
};

} // namespace samebits::passes
