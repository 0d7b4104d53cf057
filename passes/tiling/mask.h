#pragma once

#include "passes/tiling/block_map.h"
#include "passes/tiling/key_lists.h"
#include "passes/tiling/origins.h"

namespace samebits::passes {

/// What kernels ask of a mask. Making one adds the launches that fill its tables, if `needed`.
class Mask {
public:
  /// `mask` may be null.
  Mask(const ScoreMatrix& matrix, Value mask, Scalar needed);

  Origins origins; ///< Of tiles. Those of a list count from its start.
  Origins documents;
  std::optional<KeyLists> keyLists;

  bool exists() const { return static_cast<bool>(op); }
  bool variesByHead() const { return isPerHead; }
  bool hasBlockMap() const { return blocks.has_value(); }
  /// Whether `test` reads memory that the mask's own launches filled.
  bool hasTables() const;

  /// For a position among the `count` columns of a tile that starts at `first`.
  Scalar keeps(const ScorePlace& place, Scalar first, int count) const;
  /// Whether it has a part that loads by position, and a plain one that may be all that a tile needs.
  bool hasPlainPart() const;
  Scalar plainPartKeeps(const ScorePlace& place) const;
  /// Whether the mask's lists of blocks, if it has any, take the position in.
  Scalar isListed(const ScorePlace& place) const;

  struct Verdict {
    Scalar mayKeep;
    Scalar keepsAll;
    Scalar isPlain; ///< The plain part alone decides.
  };
  /// The box must lie inside its sequences.
  Verdict test(const ScorePlace& place, const Box& box) const;

private:
  Verdict testList(const KeyList& list, const Span& positions) const;
  Verdict testIntervals(const ScorePlace& place, const Box& box) const;

  const ScoreMatrix& matrix;
  mutable attn::MaskOp op;
  bool isPerHead = false;
  std::array<Summary, 2> summaries;
  std::optional<BlockMap> blocks;
};

} // namespace samebits::passes
