#include "passes/tiling/stored_gradients.h"

#include "passes/tiling/tensor_map.h"

namespace samebits::passes {

/// A plan has no loops, so each round adds to it.
static constexpr int mostRounds = 8;

bool StoredGradients::suit(const Scores& scores) {
  return gainsFromStoredGradients(scores) && scores.queries.isDense() && scores.keys.isDense() &&
         !scores.mask.origins.exist() && !scores.mask.keyLists;
}

StoredGradients::StoredGradients(const Scores& scores) {
  PlanBuilder& plan = scores.plan;
  const int side = queryGradientSchedule(scores).rows;
  const Scalar blocks = ceilDiv(scores.keys.capacity(), side);
  // Factor by factor, since the product may overflow.
  Scalar fitting = plan.emit.i64(mostOptionalBytes / side / tile::bytesOf(scores.element));
  for (const Scalar extent : {scores.queries.count(), scores.group, blocks, scores.queries.capacity()})
    fitting = fitting / maxOf(extent, 1);
  const Scalar roundCount = maxOf(ceilDiv(scores.keyHeads, maxOf(fitting, 1)), 1);
  const Scalar heads = ceilDiv(scores.keyHeads, roundCount);
  const Scalar items = heads * scores.key.shape[0] * blocks;
  isUsed = fitting > 0 && roundCount <= mostRounds &&
           (eq(roundCount, 1) || items * 2 >= plan.target.computeUnits * 3);
  const Scalar queries = choose(isUsed, scores.queries.capacity(), 0);
  const View memory =
      plan.allocate(scores.element, {choose(isUsed, scores.queries.count(), 0), heads * scores.group, blocks,
                                     queries, plan.emit.i64(side)});
  const Scalar step = choose(isUsed, heads, scores.keyHeads);
  for (int round = 0; round < mostRounds; ++round)
    if (const Scalar count = minOf(maxOf(scores.keyHeads - step * round, 0), step); count.constant() != 0)
      rounds.push_back({&scores, {plan.argument(step * round), plan.argument(count)}, isUsed, memory});
}

void StoredGradients::Round::store(Tiles& tiles, const QueryBlock& own, Value tile, Scalar firstKey,
                                   Scalar guard) const {
  Emitter& emit = scores->plan.emit;
  const Scalar stores = [&] {
    const Emitter::InsertionGuard outside(emit);
    scores->plan.leaveKernel();
    return choose(isUsed, emit.i64(1), 0);
  }();
  const Scalar head = numberOf(own.corner.head);
  tiles.storeAsHeld(tile, [&](Scalar place) {
    const Scalar row = own.rowAt(tiles, place);
    return RowPlace{
        memory.addressOf({own.corner.queries.batch, head, firstKey / own.count, row, firstKey % own.count}),
        ne(stores, 0) && guard && own.exists(row)};
  });
}

Value StoredGradients::Round::stage(Tiles& tiles, const ScorePlace& corner, Scalar firstKey,
                                    Scalar firstQuery, int rows) const {
  Emitter& emit = scores->plan.emit;
  const int side = tiles.height();
  const Scalars indices{corner.queries.batch, numberOf(corner.head), firstKey / side, firstQuery,
                        emit.i32(0)};
  const Scalar left = corner.queries.length - firstQuery;
  return tiles.stage(memory.element, rows, side,
                     {memory.addressOf(indices), emit.i32(side * memory.elementBytes()), minOf(left, rows),
                      emit.i32(side), mapTile(scores->plan, memory, indices, rows, left >= rows)});
}

} // namespace samebits::passes
