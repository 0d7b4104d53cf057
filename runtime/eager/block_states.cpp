#include "runtime/eager/block_states.h"

#include <algorithm>

namespace samebits::eager {

std::vector<int64_t> BlockStates::sortedColumns(const BlockList& list, const Query& query) const {
  const Array& counts = frame.values[list.counts];
  const Array& indices = frame.values[list.indices];
  const std::vector<int64_t>& shape = counts.shape();
  const int64_t outer = (shape[0] == 1 ? 0 : query.batch) * shape[1] + query.head % shape[1];
  const int64_t blockRow = query.position / blocks.size[0];
  std::vector<int64_t> columns(
      std::clamp<int64_t>(counts.at<int64_t>(counts.row(outer, blockRow, 1).offset), 0, indices.rowLength()));
  if (!columns.empty())
    indices.read(indices.row(outer * shape[2] + blockRow, 0, std::ssize(columns)), columns.data());
  std::ranges::sort(columns);
  return columns;
}

bool BlockStates::read(const Query& query, const Block& keys, uint8_t* isPartial, uint8_t* isFull) {
  if (const std::array wanted{query.batch, query.head, query.position / blocks.size[0]}; wanted != row) {
    row = wanted;
    partial = sortedColumns(blocks.partial, query);
    full = blocks.full ? sortedColumns(*blocks.full, query) : std::vector<int64_t>();
  }
  bool isListed = false;
  for (int first = 0; first < keys.count;) {
    const int64_t column = (keys.first + first) / blocks.size[1];
    const auto count =
        static_cast<int>(std::min<int64_t>(keys.count, (column + 1) * blocks.size[1] - keys.first) - first);
    const bool inFull = std::ranges::binary_search(full, column);
    const bool inPartial = !inFull && std::ranges::binary_search(partial, column);
    std::fill_n(isFull + first, count, inFull);
    std::fill_n(isPartial + first, count, inPartial);
    isListed |= inFull || inPartial;
    first += count;
  }
  return isListed;
}

} // namespace samebits::eager
