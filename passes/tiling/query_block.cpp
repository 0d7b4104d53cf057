#include "passes/tiling/query_block.h"

namespace samebits::passes {

ScorePlace QueryBlock::placeOf(Scalar row, Scalar key) const {
  return {corner.queries, corner.keys, corner.head + row % spread, row / spread, key};
}

Scalars QueryBlock::indicesOf(Scalar row) const {
  const ScorePlace place = placeOf(row, {});
  return Sequences::indicesOf(block.sequence, place.head, place.query);
}

Scalar QueryBlock::rowAt(const Tiles& tiles, Scalar place) const {
  return block.first + (tiles.height() > count ? place % count : place);
}

Value QueryBlock::numbers(Tiles& tiles) const {
  return tiles.map(tiles.rowNumbers(spread.emitter().i32(0)),
                   [&](ArrayRef<Scalar> x) { return rowAt(tiles, x[0]); });
}

Value QueryBlock::load(Tiles& tiles, const View& view) const {
  const Scalar columns = view.shape.back();
  return tiles.load(view.element, paddedColumns(*columns.constant()), columns, [&](Scalar place) {
    return RowPlace{view.addressOf(indicesOf(minOf(rowAt(tiles, place), end() - 1))),
                    spread.emitter().boolean(true)};
  });
}

Values QueryBlock::load(Tiles& tiles, ArrayRef<View> chunks) const {
  return llvm::map_to_vector(chunks, [&](const View& chunk) { return load(tiles, chunk); });
}

void QueryBlock::store(Tiles& tiles, Value tile, const View& view, Operand firstColumn) const {
  const Scalar skipped = spread.emitter().i32(0) + firstColumn;
  tiles.store(tile, view.element, view.shape.back() - skipped, [&](Scalar place) {
    const Scalar row = rowAt(tiles, place);
    Scalars indices = indicesOf(row);
    indices.push_back(skipped);
    return RowPlace{view.addressOf(indices), exists(row)};
  });
}

QueryBlocks::QueryBlocks(const Scores& scores, int rows, Scalar spread)
    : scores(scores), numbering(scores.queries), rows(rows), spread(spread),
      order(scores, count() / maxOf(scores.keyHeads, 1),
            scores.keys.total() / maxOf(scores.queries.count(), 1)) {}

QueryBlocks::QueryBlocks(const Scores& scores, Sequences numbering, int rows, Scalar spread)
    : scores(scores), numbering(std::move(numbering)), rows(rows), spread(spread), order(scores) {}

Scalar QueryBlocks::count() const {
  if (scores.mask.keyLists)
    return numbering.blockCount(1, scores.plan.emit.i64(1)) * ceilDiv(spread, rows) * (scores.heads / spread);
  return numbering.blockCount(rows, spread) * (scores.heads / spread);
}

/// Late blocks come first, since under a causal mask they take longest.
QueryBlock QueryBlocks::at(Scalar number) const {
  if (scores.mask.keyLists)
    return withList(number);
  const auto [keyHead, rest] = order.at(number);
  const Scalar parts = spread.constant() == 1 ? scores.group.i32() : scores.plan.emit.i32(1);
  RowBlock block =
      numbering.locate(numbering.blockCount(rows, spread).i32() - 1 - rest / parts, rows, spread);
  const ScorePlace corner =
      scores.cornerOf(block.sequence.batch, keyHead * scores.group.i32() + rest % parts);
  block.sequence = corner.queries;
  return {{corner, block, spread.i32(), rows}, keyHead};
}

QueryBlock QueryBlocks::withList(Scalar number) const {
  const Scalar lists = (scores.heads / spread).i32();
  const Scalar parts = ceilDiv(spread, rows).i32();
  const Scalar head = number % lists * spread.i32();
  RowBlock block = numbering.locate(number / lists / parts, 1, scores.plan.emit.i64(1));
  ScorePlace corner = scores.mask.keyLists->listOf(scores.cornerOf(block.sequence.batch, head), block.first);
  // To its rows, the sequence ends with this query.
  corner.queries.end = block.sequence.length = minOf(block.first + 1, block.sequence.length);
  block.first = block.first * spread.i32() + number / lists % parts * rows;
  return {{corner, block, spread.i32(), rows}, head / scores.group.i32()};
}

} // namespace samebits::passes
