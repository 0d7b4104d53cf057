#include "passes/tiling/query_block.h"

#include "ir/wave.h"
#include "passes/kernel/layouts.h"
#include "passes/tiling/tensor_map.h"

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

RowPlace QueryBlock::placeIn(const View& view, Scalar row) const {
  return {view.addressOf(indicesOf(minOf(row, end() - 1))), spread.emitter().boolean(true)};
}

Value QueryBlock::load(Tiles& tiles, const View& view, PlanBuilder* mapper) const {
  const Scalar columns = view.shape.back();
  MappedTile mapped;
  if (mapper && spread.constant() == 1 && tiles.height() == count && !corner.keys.list)
    mapped = mapRows(*mapper, view, block, corner.head, count);
  return tiles.load(
      view.element, paddedColumns(view), columns,
      [&](Scalar place) { return placeIn(view, rowAt(tiles, place)); }, mapped);
}

Values QueryBlock::load(Tiles& tiles, ArrayRef<View> chunks, PlanBuilder* mapper) const {
  return llvm::map_to_vector(chunks, [&](const View& chunk) { return load(tiles, chunk, mapper); });
}

Values QueryBlock::stage(Tiles& tiles, ArrayRef<View> chunks) const {
  Emitter& emit = spread.emitter();
  return llvm::map_to_vector(chunks, [&](const View& view) {
    return tiles.stage(view.element, count, paddedColumns(view),
                       {emit.i64(0), emit.i32(0), emit.i32(count), view.shape.back().i32()},
                       [&](Scalar place) { return placeIn(view, block.first + place); });
  });
}

void QueryBlock::prefetch(const Target& target, const View& view) const {
  if (!target.prefetches || !target.copiesAsynchronously)
    return;
  Emitter& emit = spread.emitter();
  const Scalar row = placeIn(view, block.first + emit.emit<wave::ThreadOp>() % count).address;
  for (int64_t byte = 0; byte < *view.shape.back().constant() * view.elementBytes(); byte += lineBytes)
    wave::PrefetchOp::create(emit, (row + byte).value());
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
    : QueryBlocks(scores, rows, spread, HeadRange::all(scores)) {}

QueryBlocks::QueryBlocks(const Scores& scores, int rows, Scalar spread, const HeadRange& range)
    : scores(scores), numbering(scores.queries), rows(rows), spread(spread),
      heads(range.count * scores.group),
      order(scores, range, count() / maxOf(range.count, 1), scores.queries.count(),
            scores.keys.total() / maxOf(scores.queries.count(), 1)) {}

QueryBlocks::QueryBlocks(const Scores& scores, Sequences numbering, int rows, Scalar spread)
    : scores(scores), numbering(std::move(numbering)), rows(rows), spread(spread), heads(scores.heads),
      order(scores) {}

Scalar QueryBlocks::count() const {
  if (scores.mask.keyLists)
    return numbering.blockCount(1, scores.plan.emit.i64(1)) * ceilDiv(spread, rows) * (heads / spread);
  return numbering.blockCount(rows, spread) * (heads / spread);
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
