// What a workgroup of the forward pass does to one tile of keys.

#include "passes/tiling/forward_group.h"
#include "passes/tiling/table_tiles.h"

namespace samebits::passes {

using tile::Reduction;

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

Values ForwardGroup::weigh(ValueRange now, Scalar first, bool waitsHalfway) {
  Running next = Running::of(now);
  auto weighChunk = [&](Value chunk, int firstColumn) -> Value {
    const Value weights = weightsOf(chunk, next.offset);
    next.sum = tiles.reduceWithinLanes(Reduction::Sum, weights, scores.plan.target.lanesPerRow, next.sum);
    return waitsHalfway && firstColumn == 0 ? tile::HalfwayOp::create(emit, weights, next.sum) : weights;
  };
  const Value weights =
      dropped(tiles.inChunks(now.back(), schedule.tile / (waitsHalfway ? 2 : 1), weighChunk), first);
  return next.with(nonFinite ? weights : tiles.roundOperand(weights, scores.element));
}

Scalar ForwardGroup::mustFollow(const Running& state) {
  return tiles.any(tiles.map(state.alarm, [](ArrayRef<Scalar> x) { return eq(x[0], -INFINITY); }));
}

Scalar ForwardGroup::hasGuessedWrong(const Running& before, const Running& after) {
  if (!schedule.speculates)
    return emit.boolean(false);
  return tiles.any(tiles.map({after.sum, before.sum},
                             [&](ArrayRef<Scalar> x) { return !(x[0] - x[1] < softmax.safeSum()); }));
}

Values ForwardGroup::payFactor(Value pending, const Running& before, ValueRange owing) {
  Running next = Running::of(owing);
  next.weighted = emit.when(differsFrom(before.reference, -INFINITY), pending,
                            [&] { return Values{times(pending, next.weighted)}; })[0];
  return next.with(owing.back());
}

ForwardGroup::Running ForwardGroup::step(Running state, const TileClasses& classes, Scalar bit) {
  const Scalar first = classes.firstOf(bit);
  const Values keys = stageKeys(first);
  const Value products = tiles.dotChunks(query, keys);
  // While a product still adds to the weighted sum, the factor that it is owed stands in for it.
  const Value pending = schedule.lags ? std::exchange(state.weighted, tiles.splat(1, emit.f32(1))) : Value();
  auto largestOf = [&](ValueRange now) {
    return tiles.reduceWithinLanes(Reduction::Max, now.back(), scores.plan.target.lanesPerRow);
  };
  auto followed = [&](ValueRange from) { return follow(Running::of(from), from.back(), largestOf(from)); };

  Scalar isAlarmed = schedule.speculates ? mustFollow(state) : Scalar();
  const Values start = state.with(logitsOf(products, first, classes, bit));
  if (!schedule.speculates)
    isAlarmed = alarms(largestOf(start), state);
  const Values before = emit.when(isAlarmed, start, [&] { return followed(start); });
  Values now = weigh(before, first, schedule.lags);
  const Scalar isWrong = hasGuessedWrong(Running::of(before), Running::of(now));
  auto mended = [&] {
    return emit.when(isWrong && !isAlarmed, now, [&] { return weigh(followed(before), first, false); });
  };
  if (pending) {
    Running owingNothing = Running::of(now);
    owingNothing.weighted = pending;
    now = emit.when(isWrong || isAlarmed, owingNothing.with(now.back()),
                    [&] { return payFactor(pending, state, mended()); });
  } else {
    now = mended();
  }
  state = Running::of(now);
  if (nonFinite)
    state.weighted = addValuesWithCare(state.weighted, now.back(), first, nonFinite->inTile(bit));
  else
    state.weighted = addValues(state.weighted, now.back(),
                               schedule.readsValueInKey ? keys.front() : stage(scores.value, first));
  return state;
}

} // namespace samebits::passes
