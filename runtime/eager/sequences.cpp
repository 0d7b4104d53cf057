#include "runtime/eager/sequences.h"

#include "runtime/eager/lane_ops.h"
#include "runtime/eager/place.h"

#include <algorithm>

namespace samebits::eager {
namespace {

/// Enough rows to pay for converting a tile of keys. Only the sums of dK and dV depend on it.
constexpr int queriesPerBlock = 192;

/// How far `position` lies past the last multiple of `size` from `origin`.
int64_t phaseOf(int64_t position, int64_t origin, int size) {
  return ((position - origin % size) % size + size) % size;
}

void appendBlocks(std::vector<Block>& blocks, int64_t batch, int64_t head, int64_t length, int size,
                  int64_t origin = 0) {
  for (int64_t first = 0; first < length; first += blocks.back().count)
    blocks.push_back(
        {batch, head, first,
         static_cast<int>(std::min<int64_t>(size - phaseOf(first, origin, size), length - first))});
}

Line rowAt(const Array& tensor, std::initializer_list<int64_t> indices) {
  int64_t offset = 0;
  const int64_t* stride = tensor.strides().data();
  for (const int64_t index : indices)
    offset += index * *stride++;
  return {offset, *stride, tensor.rowLength()};
}

} // namespace

Sequences::Sequences(const AttentionNode& node, const Frame& frame) : node(node), frame(frame) {
  const std::vector<int64_t>& query = frame.values[node.query].shape();
  const std::vector<int64_t>& value = frame.values[node.value].shape();
  batchSize = node.cuSeqlensQ ? frame.values[*node.cuSeqlensQ].rowLength() - 1 : query[0];
  headCount = query[1];
  keyHeadCount = value[node.pageTable ? 2 : 1];
  groupSize = keyHeadCount == 0 ? 0 : headCount / keyHeadCount;
  sharesKeys = !node.pageTable && !node.cuSeqlensKv && value[0] == 1;
  keyWidth = static_cast<int>(query.back());
  valueWidth = static_cast<int>(value.back());
  if ((node.origins.firstKey || node.origins.keyId) && !node.keyIndices &&
      frame.values[node.query].rowCount() > 0)
    for (int64_t batch = 0; batch < batchSize; ++batch)
      origins.push_back(Place{frame, *this, batch}.originsOfQueries(node.origins, /*forTiles=*/true));
}

int64_t Sequences::entry(TensorId table, int64_t index) const {
  return frame.values[table].at<int64_t>(index * frame.values[table].strides()[0]);
}

int64_t Sequences::queryLength(int64_t batch) const {
  if (node.cuSeqlensQ)
    return entry(*node.cuSeqlensQ, batch + 1) - entry(*node.cuSeqlensQ, batch);
  return frame.values[node.query].shape()[2];
}

int64_t Sequences::keyLength(int64_t batch) const {
  if (node.cuSeqlensKv)
    return entry(*node.cuSeqlensKv, batch + 1) - entry(*node.cuSeqlensKv, batch);
  return node.kvLens ? entry(*node.kvLens, batch) : frame.values[node.key].shape()[2];
}

Line Sequences::queryRow(const Array& tensor, const Block& block, int i) const {
  if (node.cuSeqlensQ)
    return rowAt(tensor, {entry(*node.cuSeqlensQ, block.batch) + block.first + i, block.head});
  return rowAt(tensor, {block.batch, block.head, block.first + i});
}

Line Sequences::keyRow(const Array& tensor, const Block& block, int i) const {
  const int64_t position = block.positionOf(i);
  if (node.cuSeqlensKv)
    return rowAt(tensor, {entry(*node.cuSeqlensKv, block.batch) + position, block.head});
  if (!node.pageTable)
    return rowAt(tensor, {sharesKeys ? 0 : block.batch, block.head, position});
  const Array& table = frame.values[*node.pageTable];
  const int64_t pageSize = tensor.shape()[1];
  const auto page = table.at<int64_t>(table.row(block.batch, position / pageSize, 1).offset);
  return rowAt(tensor, {page, position % pageSize, block.head});
}

Line Sequences::statistics(const Array& tensor, const Block& block) const {
  if (node.cuSeqlensQ)
    return tensor.row(block.head, entry(*node.cuSeqlensQ, block.batch) + block.first, block.count);
  return tensor.row(block.batch * headCount + block.head, block.first, block.count);
}

std::vector<Block> Sequences::queryBlocks(int64_t batch, int64_t head) const {
  std::vector<Block> blocks;
  const int64_t length = queryLength(batch);
  if (origins.empty()) {
    appendBlocks(blocks, batch, head, length, node.keyIndices ? 1 : queriesPerBlock);
    return blocks;
  }
  // With as many queries as keys, a document's queries start at its origin too.
  const bool isSquare = length == keyLength(batch);
  const std::vector<int64_t>& originOf = origins[batch];
  for (int64_t query = 0; query < length; ++query) {
    if (query == 0 || originOf[query] != originOf[query - 1] ||
        (isSquare ? phaseOf(query, originOf[query], queriesPerBlock) == 0
                  : blocks.back().count == queriesPerBlock))
      blocks.push_back({batch, head, query});
    ++blocks.back().count;
  }
  return blocks;
}

std::vector<Block> Sequences::keyTiles(const Block& queries) const {
  std::vector<Block> blocks;
  const int64_t keyHead = queries.head / groupSize;
  const int64_t length = keyLength(queries.batch);
  if (!node.keyIndices) {
    appendBlocks(blocks, queries.batch, keyHead, length, laneCount,
                 origins.empty() ? 0 : origins[queries.batch][queries.first]);
    return blocks;
  }
  const Array& indices = frame.values[node.keyIndices->indices];
  const Line list =
      queryRow(indices, {queries.batch, queries.head / (headCount / indices.shape()[1]), queries.first}, 0);
  for (int64_t entry = 0; entry < list.count; ++entry) {
    const int64_t first = indices.at<int64_t>(list.offset + entry * list.stride) * node.keyIndices->block;
    for (int64_t key = first; first >= 0 && key < std::min(first + node.keyIndices->block, length); ++key) {
      if (blocks.empty() || blocks.back().count == laneCount)
        blocks.push_back({queries.batch, keyHead});
      blocks.back().listed.push_back(key);
      ++blocks.back().count;
    }
  }
  return blocks;
}

std::vector<Block> Sequences::allQueryBlocks() const {
  std::vector<Block> blocks;
  if (frame.values[node.query].rowCount() > 0)
    for (int64_t batch = 0; batch < batchSize; ++batch)
      for (int64_t head = 0; head < headCount; ++head)
        std::ranges::move(queryBlocks(batch, head), std::back_inserter(blocks));
  return blocks;
}

Block Sequences::tail() const {
  if (!node.cuSeqlensQ)
    return {};
  return {.batch = batchSize,
          .count =
              static_cast<int>(frame.values[node.query].shape()[0] - entry(*node.cuSeqlensQ, batchSize))};
}

std::vector<Block> Sequences::allKeyTiles() const {
  std::vector<Block> blocks;
  if (frame.values[node.key].rowCount() > 0)
    for (int64_t batch = 0; batch < (sharesKeys ? 1 : batchSize); ++batch)
      for (int64_t head = 0; head < keyHeadCount; ++head)
        appendBlocks(blocks, batch, head, keyLength(batch), laneCount);
  return blocks;
}

} // namespace samebits::eager
