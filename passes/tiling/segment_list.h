#pragma once

#include "passes/tiling/tile_iterator.h"

namespace samebits::passes {

/// Gives each segment of keys that is decoded a slot: a place in the workspace, and in the list of work.
///
/// The host knows only how many keys a sequence could have. While that wastes little, each sequence has slots
/// for them all. Otherwise there are as many as the stored keys can fill, and a kernel hands them out by the
/// real lengths. Sequences that share pages may find none left, and go to prefill, which gives the same bits.
class SegmentList {
public:
  /// Sequences of at most `longest` queries want slots, and each slot makes `itemsPerSlot` items of work.
  SegmentList(const Scores& scores, Scalar longest, Scalar itemsPerSlot);

  Scalar slotCount() const { return slots; }
  /// Whether the host can tell that each sequence which wants slots has them.
  Scalar servesAll() const { return !isListed(); }

  // In a kernel.
  struct Entry {
    Scalar batch;   ///< Valid in any case.
    Scalar segment; ///< It may lie past the sequence's keys.
    Scalar exists;
  };
  /// The entries come in the order of the work.
  Entry at(Scalar number) const;
  Scalar serves(const Sequence& queries) const;
  /// That of a sequence's first segment. The others follow it.
  Scalar firstSlotOf(Scalar batch) const;

private:
  Scalar isListed() const { return ne(lists, 0); }
  void handOut() const;

  const Scores& scores;
  Emitter& emit;
  Scalar longest;
  Scalar mostSegments; ///< Of one sequence.
  Scalar lists;        ///< 1 or 0, since kernels take no bools.
  Scalar slots;
  View firstSlots; ///< For each sequence, or -1.
  View owners;     ///< For each slot, its sequence or -1.
};

} // namespace samebits::passes
