#pragma once

#include "passes/tiling/epilogue.h"
#include "passes/tiling/forward_group.h"
#include "passes/tiling/segment_list.h"

// The forward pass of attention, in two schedules with the same bits. Prefill gives a workgroup a block of
// queries, and has it walk the segments of the keys. Decoding gives it a few queries and one segment; a
// second kernel merges the segments. Each sequence takes the schedule that suits its number of queries.
namespace samebits::passes {

/// What the two schedules share.
class Forward {
public:
  Forward(PlanBuilder& plan, attn::AttentionOp op);

  /// Writes what a row gives besides `out`, if `writes`.
  Softmax::Finished finishRow(ArrayRef<Scalar> row, Scalar reference, Scalar sum, Scalar writes) const;
  /// Writes all results of rows that have no other segment. Returns their scaled sums.
  Value finishRows(ForwardGroup& group, const RowTiles& state);
  SmallVector<RowResult> results() const;

  PlanBuilder& plan;
  Scores scores;
  Epilogue epilogue;
  SmallVector<View> operands; ///< Of the epilogue.
  View out;

private:
  std::optional<View> lse;
  std::optional<View> rowState;
  std::optional<View> sinks;
};

/// The whole forward pass, where queries list their keys.
void launchByLists(Forward& forward);

class Decoding {
public:
  explicit Decoding(Forward& forward);

  /// In a kernel: whether a sequence is decoded.
  Scalar takes(const Sequence& queries) const { return list.serves(queries); }
  /// Whether the host can tell that it takes all sequences.
  Scalar takesAll() const { return scores.queries.capacity() <= longest && list.servesAll(); }
  /// Whether its kernels check the pages of the sequences that they take, where that can save a launch.
  bool checksPages() const {
    return scores.operands.pageTable && scores.queries.isDense() && !scores.mask.exists();
  }
  Scalar mostQueries() const { return longest; }
  Scalar items() const { return list.slotCount() * itemsPerSlot; }
  /// Its items have the first of the notes.
  void launch(const SecondPass& secondPass);

private:
  /// Returns whether the wave's sums came out non-finite.
  Scalar sweep(const Schedule& schedule, const QueryBlock& own, Scalar number, const SecondPass& secondPass);
  void saveSegment(ForwardGroup& group, const Sequence& queries, Scalar number, const RowTiles& state,
                   Scalar isSpoilt);
  QueryBlocks blocksFor(const Schedule& schedule) const;
  /// What a thread of the merge has in flight together.
  struct MergeStep {
    int columns = 1;
    int segments = 1;
  };
  void launchMerge(Scalar needed, MergeStep step);
  void merge(ArrayRef<Scalar> point, const ScorePlace& corner, MergeStep step);

  Forward& forward;
  Scores& scores;
  Emitter& emit;
  Schedule usual;
  Scalar longest; ///< The most queries of a decoded sequence.
  Scalar merges;  ///< 1, or 0 if the host can tell that each sequence is one segment.
  Scalar itemsPerSlot;
  SegmentList list;
  /// Of each segment alone, as [slot, head, query, column].
  View weighted;
  View sums;
};

} // namespace samebits::passes
