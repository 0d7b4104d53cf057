// The steps of the forward pass in which several waves hold the same rows. They have the bits of `step`.

#include "passes/tiling/forward_group.h"

namespace samebits::passes {

using tile::Reduction;

/// Several calls of `step` at once. Each wave weighs one block of keys, and the waves share first their
/// largest logits, from which all make the same decisions, and then their weights.
ForwardGroup::Running ForwardGroup::splitStep(Running state, const TileClasses& classes, Scalar bit) {
  const int lanes = scores.plan.target.lanesPerRow;
  const Scalar first = classes.firstOf(bit);
  const Value keys = stage(scores.key, first);
  const Value logits = logitsOf(Tiles::byWave(tiles.dotRows(query.front(), keys, tiles.zeros(columnStep))),
                                first + copy * columnStep, classes, bit);
  Value values = scores.plan.target.multipliesInFragments ? stage(scores.value, first) : Value();
  const SmallVector<Values> largestOf =
      tiles.share(tiles.reduceWithinLanes(Reduction::Max, logits, lanes), schedule.waves);
  auto largestIn = [&](int firstBlock, int count) {
    Value largest = largestOf[firstBlock][0];
    for (int block = firstBlock + 1; block < firstBlock + count; ++block)
      largest = tiles.reduceWithinLanes(Reduction::Max, largestOf[block][0], lanes, largest);
    return largest;
  };
  const int blocksPerTile = scores.numerics.keyTile / columnStep;
  SmallVector<int> tileStarts; // In blocks, and in the order of the sweep.
  for (int block = schedule.waves - blocksPerTile; block >= 0; block -= blocksPerTile)
    tileStarts.push_back(block);

  // The first tile's rescaling is done here, and each later one's just before its products.
  enum { OwnOffset = 5, OwnLogits, LaterRescalings };
  Values decided = state.carried();
  decided.append({copied(state.offset), logits});
  while (decided.size() < LaterRescalings + tileStarts.size() - 1)
    decided.push_back(copied(tiles.splat(1, emit.f32(1))));
  decided = emit.when(alarms(largestIn(0, schedule.waves), state), decided, [&] {
    Values row{state.reference};
    Values ownBase{state.offset, state.offset};
    Values rescalings;
    for (const int start : tileStarts) {
      row = raise(row[Reference], largestIn(start, blocksPerTile));
      rescalings.push_back(row[Rescaling]);
      ownBase = tiles.mapToMany({row[Shift], row[Offset], ownBase[0], ownBase[1]}, [&](ArrayRef<Scalar> x) {
        const Scalar isNoLater = copy < start + blocksPerTile;
        return Scalars{choose(isNoLater, x[0], x[2]), choose(isNoLater, x[1], x[3])};
      });
    }
    Values results{copied(row[Reference]),
                   times(state.sum, rescalings[0]),
                   rescaled(state.weighted, rescalings[0]),
                   row[Offset],
                   row[Alarm],
                   ownBase[1],
                   minus(logits, ownBase[0])};
    llvm::append_range(results, llvm::drop_begin(rescalings));
    return results;
  });
  state = Running::of(decided);

  // Reading the values takes as long as multiplying them, and can run beside the exponentials.
  if (values)
    tile::PreloadOp::create(emit, values);
  const Value weights = weightsOf(decided[OwnLogits], decided[OwnOffset]);
  const SmallVector<Values> weighed =
      tiles.share({tiles.roundOperand(dropped(weights, first + copy * columnStep), scores.element),
                   tiles.reduceWithinLanes(Reduction::Sum, weights, lanes)},
                  schedule.waves);
  if (!values)
    values = stage(scores.value, first);
  for (auto [index, start] : llvm::enumerate(tileStarts)) {
    if (index > 0) {
      state.sum = times(state.sum, decided[LaterRescalings + index - 1]);
      state.weighted = times(state.weighted, decided[LaterRescalings + index - 1]);
    }
    for (int block = start; block < start + blocksPerTile; ++block) {
      state.sum = tiles.reduceWithinLanes(Reduction::Sum, weighed[block][1], lanes, state.sum);
      state.weighted =
          Tiles::byWave(addValues(state.weighted, weighed[block][0], values, block * columnStep));
    }
  }
  return state;
}

/// Two calls of `step` at once. The first group scores and weighs both tiles, since a product twice as wide
/// takes hardly longer, and hands the second what it needs for its half of the value.
ForwardGroup::Running ForwardGroup::ledStep(Running state, const TileClasses& classes, Scalar bit) {
  const int lanes = scores.plan.target.lanesPerRow;
  const int width = scores.numerics.keyTile;
  const std::array starts{width, 0};
  const Scalar first = classes.firstOf(bit);
  const Values keys = stageKeys(first);
  const Value one = tiles.splat(1, emit.f32(1));
  const Value none = tiles.convert(tiles.zeros(width), scores.element);
  // After the first two, which only the first group needs, come the row's state and each tile's two results.
  const Values led = emit.when(
      eq(copy, 0), {state.offset, state.alarm, state.reference, state.sum, one, none, one, none}, [&] {
        const Value logits = logitsOf(tiles.dotChunks(query, keys), first, classes, bit);
        Running now = state;
        Values ofTiles;
        for (const int start : starts) {
          const Value part = tiles.columnsOf(logits, start, start + width);
          const Value largest = tiles.reduceWithinLanes(Reduction::Max, part, lanes);
          const Values row =
              emit.when(alarms(largest, now), {now.reference, one, part, now.offset, now.alarm}, [&] {
                Values raised = raise(now.reference, largest);
                raised[Shift] = minus(part, raised[Shift]);
                return raised;
              });
          const Value weights = weightsOf(row[Shift], row[Offset]);
          now = {{row[Reference],
                  tiles.reduceWithinLanes(Reduction::Sum, weights, lanes, times(now.sum, row[Rescaling]))},
                 row[Offset],
                 row[Alarm]};
          ofTiles.append(
              {row[Rescaling], tiles.roundOperand(dropped(weights, first + start), scores.element)});
        }
        Values results{now.offset, now.alarm, now.reference, now.sum};
        results.append(ofTiles);
        return results;
      });
  const ValueRange handed = ArrayRef(led).drop_front(2);
  const Values shared = tile::BroadcastOp::create(emit, handed.getTypes(), handed).getOutputs();
  state = {{shared[0], shared[1], state.weighted}, led[0], led[1]};
  for (auto [index, start] : llvm::enumerate(starts)) {
    const Value factor = shared[2 + 2 * index];
    state.weighted = emit.when(differsFrom(factor, 1), state.weighted,
                               [&] { return Values{times(state.weighted, factor)}; })[0];
    state.weighted = addValues(state.weighted, shared[3 + 2 * index], keys.front(), start);
  }
  return state;
}

} // namespace samebits::passes
