#pragma once

#include "runtime/eager/sequences.h"

namespace samebits::eager {

/// Reads a node's lists of blocks, and remembers the last row of blocks.
class BlockStates {
public:
  BlockStates(const Blocks& blocks, const Frame& frame) : blocks(blocks), frame(frame) {}

  struct Query {
    int64_t batch = 0;
    int64_t head = 0;
    int64_t position = 0;
  };

  /// Marks the keys whose block is partial, and those whose block is full. Returns whether there are any.
  bool read(const Query& query, const Block& keys, uint8_t* isPartial, uint8_t* isFull);

private:
  std::vector<int64_t> sortedColumns(const BlockList& list, const Query& query) const;

  const Blocks& blocks;
  const Frame& frame;
  std::array<int64_t, 3> row{-1};
  std::vector<int64_t> partial;
  std::vector<int64_t> full;
};

} // namespace samebits::eager
