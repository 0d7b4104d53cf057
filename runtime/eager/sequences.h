#pragma once

#include "runtime/eager/frame.h"
#include "runtime/eager/matrix.h"

namespace samebits::eager {

/// Queries or keys of one head of one sequence.
struct Block {
  int64_t batch = 0;
  int64_t head = 0;
  int64_t first = 0; ///< Counted from the sequence's start.
  int count = 0;
  std::vector<int64_t> listed; ///< Each one's position, unless they follow `first`.

  int64_t positionOf(int i) const { return listed.empty() ? first + i : listed[i]; }
};

/// Finds an attention node's rows in dense, packed or paged tensors.
class Sequences {
public:
  Sequences(const AttentionNode& node, const Frame& frame);

  int64_t queryLength(int64_t batch) const;
  int64_t keyLength(int64_t batch) const;

  /// Row `i` of the block, in a tensor laid out as the query, as lse, or as the key.
  Line queryRow(const Array& tensor, const Block& block, int i) const;
  Line keyRow(const Array& tensor, const Block& block, int i) const;
  Line statistics(const Array& tensor, const Block& block) const;

  template <typename Real>
  void loadQueries(const Array& tensor, const Block& block, Rows<Real> target) const {
    for (int i = 0; i < block.count; ++i)
      tensor.read(queryRow(tensor, block, i), target[i]);
  }
  template <typename Real> void loadKeys(const Array& tensor, const Block& block, Rows<Real> target) const {
    for (int i = 0; i < block.count; ++i)
      tensor.read(keyRow(tensor, block, i), target[i]);
  }
  template <typename Real>
  void loadKeysTransposed(const Array& tensor, const Block& block, Rows<Real> target) const {
    for (int i = 0; i < block.count; ++i)
      tensor.read(keyRow(tensor, block, i), target.data + i, target.stride);
  }

  /// The blocks of one head. The queries of a block have one origin.
  std::vector<Block> queryBlocks(int64_t batch, int64_t head) const;
  /// The keys that a block of queries may read, in tiles that count from its origin. Where queries list their
  /// keys, a block has one query.
  std::vector<Block> keyTiles(const Block& queries) const;
  /// The blocks of all heads, and of all sequences; keys that the batch shares come once.
  std::vector<Block> allQueryBlocks() const;
  std::vector<Block> allKeyTiles() const;

  /// The packed queries that follow the last sequence, as one block of head 0.
  Block tail() const;

  int64_t batchSize = 0;
  int64_t headCount = 0;
  int64_t groupSize = 0; ///< Query heads for each key head.
  bool sharesKeys = false;
  int keyWidth = 0;
  int valueWidth = 0;

private:
  int64_t entry(TensorId table, int64_t index) const;

  const AttentionNode& node;
  const Frame& frame;
  int64_t keyHeadCount = 0;
  std::vector<std::vector<int64_t>> origins; ///< By sequence and query, if the node has any.
};

} // namespace samebits::eager
