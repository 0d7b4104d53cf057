#pragma once

#include "passes/tiling/query_block.h"
#include "passes/tiling/table_check.h"

// A masked key has the weight zero, and a matrix unit turns zero times a NaN or an infinity into NaN. So
// kernels note whether a sum came out non-finite. If one did, a second pass repeats all their work with such
// keys' rows taken out of the products. Its other arithmetic is the same, so a result has the bits that
// finite values there would give.
namespace samebits::passes {

/// The launch that follows an attention's own. It also checks the tables of sequences.
class SecondPass {
public:
  /// There are `count` notes, each from a workgroup of at most so many waves.
  SecondPass(Scores& scores, Scalar count, int waves);
  /// Each item of a launch has a note; or each workgroup, if they draw their items.
  static Scalar notesFor(const Target& target, const Schedule& schedule, Scalar items);

  /// In a kernel: whether this wave holds a NaN or an infinity of these tiles.
  Scalar findsNonFinite(Tiles& tiles, ValueRange sums) const;
  /// Every wave does this once for each item of work. The launch's notes start at `first`.
  void note(Operand first, Scalar item, const Schedule& schedule, Scalar isNonFinite) const;

  /// `redo` builds the work of one block, for `schedule`. Without a mask there is no launch if the tables
  /// `areChecked`.
  void launch(StringRef label, SmallVector<RowResult> results, const Schedule& schedule,
              function_ref<void(const QueryBlock&)> redo, Operand areChecked = 0) const;

private:
  Scalar isWanted() const;

  Scores& scores;
  Emitter& emit;
  int wordsPerItem;
  std::optional<View> notes; ///< In words of 64 bits. Without a mask, or with lists, none.
};

/// The keys of one segment whose rows in `view` are not all finite.
class NonFiniteKeys {
public:
  /// Ahead of the sweep. Each lane keeps the bits of one tile.
  NonFiniteKeys(const Scores& scores, const View& view, Scalar keyHead, const TileClasses& classes);

  struct InTile {
    Scalars words;

    Scalar any() const;
    Scalar has(Scalar row) const;
  };
  InTile inTile(Scalar bit) const;

private:
  Scalars words;
};

} // namespace samebits::passes
