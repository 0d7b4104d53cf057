#pragma once

#include "passes/tiling/key_blocks.h"
#include "passes/tiling/query_parts.h"
#include "passes/tiling/scattered_sum.h"
#include "passes/tiling/stored_gradients.h"

// A workgroup owns a block of one key head's keys. It walks the sequences that share them, their sweeps,
// the heads of the group and the queries, each in order. Its tiles of scores are transposed: a row is a key.
namespace samebits::passes {

/// With few keys, most of a GPU would stay idle. Unordered sums then deal each block's query tiles to this
/// many workgroups in turn, which add what they find with float atomics.
inline constexpr int atomicShares = 4;

/// The key's gradient is the first of a walk's tiles, and the value's the last.
struct KeyGradients {
  /// One gradient, with its axes by head.
  struct Sum {
    View whole;
    std::optional<ScatteredSum> atomic;
  };

  std::optional<Sum> key;
  std::optional<Sum> value;
  SmallVector<int, 2> widths;
  Scalar shares; ///< The workgroups for each block.
};

/// What the workgroups of one launch have in common.
struct KeyLaunch : KeyGradients {
  Schedule schedule;
  const KeyBlocks& blocks;
  HeadRange heads;
  HeadOrder order;
  const StoredGradients::Round* round = nullptr;
  std::optional<QueryParts> parts; ///< Unless the sums are unordered, or always one part.
};

/// In a kernel. `sharers` sequences, from the block's own on, read its keys.
void sumKeyBlock(Backward& backward, const KeyLaunch& launch, Scalar item, Scalar sharers, Scalar share);
/// In a kernel: adds the parts that several workgroups have left of one block.
void addKeyParts(Backward& backward, const KeyLaunch& launch, Scalar item);

} // namespace samebits::passes
