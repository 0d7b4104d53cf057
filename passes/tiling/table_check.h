#pragma once

#include "passes/tiling/score_matrix.h"

namespace samebits::passes {

/// Few enough to start at once on any GPU, so that a launch with nothing to do ends at once too.
inline constexpr int mostIdleWorkgroups = 128;

/// A result of attention, by head, with a row for each position of one side.
struct RowResult {
  View view;
  attn::Side side = attn::Side::Query;
  double inTail = 0;
};

/// Looks over the offsets, lengths and page numbers that other kernels only clamp. It writes the rows that
/// those left out or got wrong: zeros in a packed tensor's tail, and NaN where a table is bad.
class TableCheck {
public:
  TableCheck(const ScoreMatrix& matrix, SmallVector<RowResult> results);

  bool isNeeded() const { return !matrix.keys.isDense(); }
  /// In a kernel of its own, if it is needed, and `unless` other kernels have looked.
  void launch(Operand unless = 0) const;
  /// The waves that it can keep busy.
  Scalar waveCount() const;
  /// In a kernel, as one of so many waves. Returns whether the offsets are sound.
  Scalar run(Scalar wave, Scalar waves) const;
  /// In a wave: whether a sequence's length and pages are sound.
  Scalar hasSoundPages(Scalar batch) const;
  /// Each of these reports what it finds. Of a sequence's entries, a wave looks at one of so many shares.
  Scalar findsBadPage(Scalar batch, Scalar share, Scalar shares) const;
  Scalar findsBadLength(Scalar batch) const;

private:
  Scalar checkOffsets(Scalar wave, Scalar waves) const;
  void checkPages(Scalar wave, Scalar waves) const;
  /// The least of what `valueAt` gives for the entries of a table of offsets, from `first` on.
  Scalar leastOverEntries(Scalar first, function_ref<Scalar(Scalar entry)> valueAt) const;
  /// The runs of entries, a wave's worth each, that the page table has.
  Scalar pageRuns() const;
  Scalar isBadLength(Scalar batch) const;
  /// Whether a bad entry is in use, in the wave's worth at `first` and in those every `step` further on.
  Scalar hasBadPage(Scalar batch, Scalar first, Scalar step) const;
  /// Each `step`-th row from `first` to `end`.
  void fill(attn::Side side, Scalar batch, Scalar first, Scalar end, Operand step, Scalar isTail) const;
  void report(Scalar condition, const std::string& message) const;

  const ScoreMatrix& matrix;
  PlanBuilder& plan;
  Emitter& emit;
  SmallVector<RowResult> results;
};

} // namespace samebits::passes
