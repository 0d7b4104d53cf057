#pragma once

#include "passes/tiling/tile_iterator.h"

namespace samebits::passes {

/// The work of the walk by keys: all keys in blocks, heaviest first.
///
/// Usually the blocks are a plain grid, whose first are the heaviest under a causal mask. Where a row has
/// several documents, two launches list them instead. A block then starts where its document's tiles do, and
/// seldom holds two documents.
class KeyBlocks {
public:
  /// `owners` are the sequences that have keys of their own.
  KeyBlocks(const Scores& scores, const Schedule& schedule, const Sequences& owners);

  Scalar count() const { return blockCount; }
  /// In a kernel: the block that has this place. Its sequence's length is where the block ends, if that is
  /// sooner.
  RowBlock at(Scalar place) const;
  /// As the queries of one sequence and head meet it.
  OwnRows rowsOf(const RowBlock& block, Scalar batch, Scalar head) const;

private:
  enum Field { First, End, Weight, FieldCount };

  RowBlock cut(Scalar number) const;
  Scalar weigh(const RowBlock& block) const;
  void sort();

  const Scores& scores;
  Emitter& emit;
  Schedule schedule;
  Sequences owners;
  bool isListed;
  Scalar blockCount;
  View list; ///< [block, field]
  Scalar firstSorted;
  View sorted;
};

} // namespace samebits::passes
