// What a workgroup of the forward pass does to one tile of keys.

#include "passes/tiling/forward_group.h"
#include "passes/tiling/table_tiles.h"

namespace samebits::passes {

using tile::Reduction;

namespace {

/// The results of `raise`.
enum Raised { Reference, Rescaling, Shift, Offset, Alarm };

} // namespace

Value ForwardGroup::stage(const View& view, Scalar first, function_ref<Scalar(Scalar)> omits) {
  return scores.keys.stage(tiles, readsFp8(view) ? view.element : scores.element, view, own.corner.keys,
                           own.keyHead, first, schedule.tile, paddedColumns(view), omits, &scores.plan);
}

Value ForwardGroup::dropped(Value weights, Scalar first) {
  const Value keys = tiles.columnNumbers(tile::typeOf(weights).getColumns(), first);
  return scores.weighting.drop(tiles, weights, own.corner, keys, generator);
}

Value ForwardGroup::valueRow(Scalar position) {
  const View value = ownColumnsOf(scores.value);
  const RowPlace place = scores.keys.rowOf(value, own.corner.keys, own.keyHead, position);
  if (value.element == scores.element)
    return tiles.convert(
        tiles.load(value.element, valueColumns, value.shape.back(), [&](Scalar) { return place; }),
        emit.getF32Type());
  const View row = View::contiguous(value.element, place.address, value.shape.back());
  return tiles.map(tiles.columnNumbers(valueColumns, emit.i32(0)),
                   [&](ArrayRef<Scalar> x) { return row.read(x[0], place.exists && x[0] < row.shape[0]); });
}

Value ForwardGroup::logitsOf(Value products, Scalar first, const TileClasses& classes, Scalar bit) {
  const int width = tile::typeOf(products).getColumns();
  const Sequence& keys = own.corner.keys;
  const TableTiles tables(scores, isSecondPass ? 0 : width);
  prefetchTables(scores, own, classes, bit);
  Values inputs = tables.fetch(tiles, own, first);
  inputs.insert(inputs.begin(), {products, rows, tiles.columnNumbers(width, first)});
  const Value modified = tiles.map(inputs, [&](ArrayRef<Scalar> x) {
    return scores.modified(x[0], own.placeOf(x[1], x[2]), tables.loads(), x.drop_front(3));
  });
  auto keepOnly = [&](Value tile, function_ref<Scalar(const ScorePlace&)> keeps) {
    return tiles.map({tile, rows, tiles.columnNumbers(width, first)}, [&](ArrayRef<Scalar> x) {
      return choose(keeps(own.placeOf(x[1], x[2])), x[0], -INFINITY);
    });
  };
  return emit.when(classes.isCut(bit), modified, [&] {
    const Value kept = keyTiles.applyMask(classes, bit, first, width, modified, keepOnly);
    const Scalar overhangs =
        first + width > keys.end || (keys.startsEarly ? first < 0 : emit.boolean(false)) || segment.isMixed;
    // Counted from the end, so that the mask's numbers need not be kept for this.
    return emit.when(overhangs, kept, [&] {
      return Values{
          tiles.map({kept, rows, tiles.columnNumbers(width, first - keys.end)}, [&](ArrayRef<Scalar> x) {
            const Scalar exists = keys.startsEarly ? x[2] < 0 && x[2] >= -keys.end : x[2] < 0;
            return choose(exists && keyTiles.takesPart(segment, own.placeOf(x[1], {})), x[0], -INFINITY);
          })};
    });
  })[0];
}

Values ForwardGroup::stageKeys(Scalar first) {
  return llvm::map_to_vector(scores.keyChunks, [&](const View& chunk) { return stage(chunk, first); });
}

Value ForwardGroup::addValues(Value weighted, Value weights, Value staged, int firstKey) {
  const Value column = schedule.readsValueInKey ? firstColumn() + scores.valueColumnInKey.i32()
                       : schedule.splitsValue   ? firstColumn()
                                                : Value();
  return tiles.matmul(weights, staged, weighted, column, firstKey);
}

Value ForwardGroup::addValuesWithCare(Value weighted, Value weights, Scalar first,
                                      const NonFiniteKeys::InTile& apart) {
  const Value values = stage(scores.value, first, [&](Scalar row) { return apart.has(row); });
  auto addRow = [&](Scalar row, Value sums) {
    const Value alone = tiles.map({weights, tiles.columnNumbers(schedule.tile, emit.i32(0))},
                                  [&](ArrayRef<Scalar> x) { return choose(eq(x[1], row), x[0], 0); });
    const Value weight = tiles.reduceAcrossLanes(
        Reduction::Sum, tiles.reduceWithinLanes(Reduction::Sum, alone, scores.plan.target.lanesPerRow));
    return tiles.map({sums, weight, valueRow(first + row)}, [](ArrayRef<Scalar> x) {
      return choose(ne(x[1], 0), multiplyAdd(x[1], x[2], x[0]), x[0]);
    });
  };
  weighted = emit.loop(
      0, choose(apart.any(), emit.i32(schedule.tile), 0), 1, weighted, [&](Scalar row, ValueRange soFar) {
        return emit.when(apart.has(row), soFar, [&] { return Values{addRow(row, soFar[0])}; });
      })[0];
  return addValues(weighted, tiles.roundOperand(weights, scores.element), values);
}

/// Whether a row of the wave may need `raise`. The other rows keep their bits there, so it cannot matter
/// whether their wave goes there.
Scalar ForwardGroup::alarms(Value largest, const Running& state) {
  return tiles.any(tiles.map({largest, state.alarm}, [](ArrayRef<Scalar> x) { return x[0] > x[1]; }));
}

Scalar ForwardGroup::differsFrom(Value tile, double value) {
  return tiles.any(tiles.map(tile, [&](ArrayRef<Scalar> x) { return ne(x[0], value); }));
}

/// Moves the reference of each row that has outgrown it.
Values ForwardGroup::raise(Value reference, Value largest) {
  return tiles.mapToMany({reference, tiles.reduceAcrossLanes(Reduction::Max, largest)},
                         [&](ArrayRef<Scalar> x) {
                           const Scalar raised = choose(softmax.outgrows(x[1], x[0]), x[1], x[0]);
                           const Softmax::Base base = softmax.baseOf(raised);
                           return Scalars{raised, softmax.rescaling(x[0], raised), base.shift, base.offset,
                                          softmax.alarmOf(raised)};
                         });
}

/// Makes a copy here that the toolchain would make on the way around a branch, at the price of two jumps.
Value ForwardGroup::copied(Value tile) {
  return scores.plan.target.hasAccumulatorRegisters ? tile::SettleOp::create(emit, tile) : tile;
}

/// A wave alone on its SIMD has a second register file, for accumulators. If the loop's own value of one met
/// vector arithmetic, even in a rare branch, the toolchain would copy it out and back at every step.
Value ForwardGroup::amongAccumulators(Value tile) {
  return schedule.staggered || schedule.paired ? tile : copied(tile);
}

Value ForwardGroup::rescaled(Value weighted, Value factor) {
  return amongAccumulators(times(amongAccumulators(weighted), factor));
}

Value ForwardGroup::times(Value tile, Value factor) {
  return tiles.map({tile, factor}, [](ArrayRef<Scalar> x) { return x[0] * x[1]; });
}

Value ForwardGroup::minus(Value tile, Value shift) {
  return tiles.map({tile, shift}, [](ArrayRef<Scalar> x) { return x[0] - x[1]; });
}

Value ForwardGroup::weightsOf(Value logits, Value offset) {
  return tiles.map({logits, offset}, [&](ArrayRef<Scalar> x) { return softmax.weight(x[0], x[1]); });
}

Values ForwardGroup::follow(const Running& state, Value logits, Value largest) {
  const Values row = raise(state.reference, largest);
  // Every segment starts here, with nothing to rescale yet, and nearly always with no shift.
  const Value weighted = emit.when(differsFrom(state.reference, -INFINITY), state.weighted,
                                   [&] { return Values{rescaled(state.weighted, row[Rescaling])}; })[0];
  const Value shifted =
      emit.when(differsFrom(row[Shift], 0), logits, [&] { return Values{minus(logits, row[Shift])}; })[0];
  return {
      copied(row[Reference]), times(state.sum, row[Rescaling]), weighted, row[Offset], row[Alarm], shifted};
}

ForwardGroup::Running ForwardGroup::step(Running state, const TileClasses& classes, Scalar bit) {
  const Scalar first = classes.firstOf(bit);
  const int lanes = scores.plan.target.lanesPerRow;
  const Values keys = stageKeys(first);
  const Value products = tiles.dotChunks(query, keys);
  // These take and give the carried state, and then one tile: logits, or the weights that meet the values.
  auto largestOf = [&](ValueRange now) { return tiles.reduceWithinLanes(Reduction::Max, now.back(), lanes); };
  auto weigh = [&](ValueRange now) {
    Running next = Running::of(now);
    Value weights = weightsOf(now.back(), next.offset);
    next.sum = tiles.reduceWithinLanes(Reduction::Sum, weights, lanes, next.sum);
    weights = dropped(weights, first);
    return next.with(nonFinite ? weights : tiles.roundOperand(weights, scores.element));
  };

  Values now;
  if (schedule.speculates) {
    // A row with no reference, or with a shift, always raises the alarm. Any other seldom does, and its sum
    // would show it.
    const Scalar isAlarmed =
        tiles.any(tiles.map(state.alarm, [](ArrayRef<Scalar> x) { return eq(x[0], -INFINITY); }));
    auto followed = [&](ValueRange from) { return follow(Running::of(from), from.back(), largestOf(from)); };
    now = state.with(logitsOf(products, first, classes, bit));
    const Values before = emit.when(isAlarmed, now, [&] { return followed(now); });
    now = weigh(before);
    const Scalar isTooLarge =
        tiles.any(tiles.map({Running::of(now).sum, Running::of(before).sum},
                            [&](ArrayRef<Scalar> x) { return !(x[0] - x[1] < softmax.safeSum()); }));
    now = emit.when(isTooLarge && !isAlarmed, now, [&] { return weigh(followed(before)); });
  } else {
    now = state.with(logitsOf(products, first, classes, bit));
    const Value largest = largestOf(now);
    now = weigh(emit.when(alarms(largest, state), now, [&] { return follow(state, now.back(), largest); }));
  }
  state = Running::of(now);
  if (nonFinite)
    state.weighted = addValuesWithCare(state.weighted, now.back(), first, nonFinite->inTile(bit));
  else
    state.weighted = addValues(state.weighted, now.back(),
                               schedule.readsValueInKey ? keys.front() : stage(scores.value, first));
  return state;
}

/// Several calls of `step` at once. Each wave weighs one block of keys, and the waves share first their
/// largest logits, from which all make the same decisions, and then their weights.
ForwardGroup::Running ForwardGroup::splitStep(Running state, const TileClasses& classes, Scalar bit) {
  const int lanes = scores.plan.target.lanesPerRow;
  const Scalar first = classes.firstOf(bit);
  const Value keys = stage(scores.key, first);
  const Value logits = logitsOf(Tiles::byWave(tiles.dotRows(query.front(), keys, tiles.zeros(columnStep))),
                                first + copy * columnStep, classes, bit);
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

  const Value weights = weightsOf(decided[OwnLogits], decided[OwnOffset]);
  const SmallVector<Values> weighed =
      tiles.share({tiles.roundOperand(dropped(weights, first + copy * columnStep), scores.element),
                   tiles.reduceWithinLanes(Reduction::Sum, weights, lanes)},
                  schedule.waves);
  const Value values = stage(scores.value, first);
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
