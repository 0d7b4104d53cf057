#include "passes/tiling/key_blocks.h"

#include "ir/lanes.h"

namespace samebits::passes {

/// A heavy block leaves the GPU idle only if it starts late, so no more than the last are sorted.
static constexpr int mostSorted = 256;

KeyBlocks::KeyBlocks(const Scores& scores, const Schedule& schedule, const Sequences& owners)
    : scores(scores), emit(scores.plan.emit), schedule(schedule), owners(owners),
      isListed(scores.mask.origins.varyByRow()),
      blockCount(owners.blockCount(schedule.rows, emit.i64(1)) * (isListed ? 2 : 1)) {
  if (!isListed)
    return;
  list = scores.plan.allocate(emit.getI32Type(), {blockCount, emit.i64(FieldCount)});
  scores.plan.dispatch("list_keys", blockCount, 1, [&](Scalar number) {
    const RowBlock block = cut(number);
    const Scalars fields{block.first, block.sequence.length, weigh(block)};
    emit.when(eq(scores.plan.lane(), 0), [&] {
      for (const int field : {First, End, Weight})
        list.write({number, emit.i32(field)}, fields[field]);
    });
  });
  sort();
}

/// A block may start wherever the origin changes, or lies a multiple of blocks back. Each cell of the grid
/// has such a place, and gives two blocks: from its first to its last, and from there to the next cell's
/// first.
RowBlock KeyBlocks::cut(Scalar number) const {
  const RowBlock cell = owners.locate(number / 2, schedule.rows, emit.i64(1));
  const Scalar length = cell.sequence.length;
  const int lanes = scores.plan.target.waveSize;
  // With no sequence of queries there are no origins.
  const Scalar hasOrigins = cell.first < length && scores.queries.count() > 0;
  const Values onGrid = valuesOf({cell.first, cell.first, minOf(cell.first + schedule.rows, length)});
  const Scalars starts = emit.wrap(emit.when(hasOrigins, onGrid, [&] {
    const ScorePlace corner = rowsOf(cell, cell.sequence.batch, emit.i32(0)).corner;
    auto originAt = [&](Scalar key) {
      return scores.mask.origins.of(corner.movedTo(attn::Side::Key, minOf(maxOf(key, 0), length - 1)));
    };
    Scalars found(3, length);
    for (int offset = 0; offset < 2 * schedule.rows; offset += lanes) {
      const Scalar first = cell.first + offset;
      const Scalar key = first + scores.plan.lane();
      const Scalar origin = originAt(key);
      const Scalar hits = ballot(key < length && (eq(key, 0) || ne(origin, originAt(key - 1)) ||
                                                  eq((key - origin) & (schedule.rows - 1), 0)));
      Scalar& earliest = found[offset < schedule.rows ? 0 : 2];
      earliest = choose(ne(hits, 0), minOf(earliest, first + firstLaneOf(hits)), earliest);
      if (offset < schedule.rows)
        found[1] = choose(ne(hits, 0), first + lastLaneOf(hits), found[1]);
    }
    return valuesOf(found);
  }));
  const Scalar isSecond = ne(number % 2, 0);
  RowBlock block{cell.sequence, choose(isSecond, starts[1], starts[0])};
  block.sequence.length = minOf(choose(isSecond, starts[2], starts[1]), length);
  return block;
}

/// The tiles that its first head visits.
Scalar KeyBlocks::weigh(const RowBlock& block) const {
  const Value none = emit.i32(0);
  return emit.wrap(emit.when(block.first < block.sequence.length && scores.queries.count() > 0, none, [&] {
    const TileIterator tiles(scores, rowsOf(block, block.sequence.batch, emit.i32(0)), schedule);
    return tiles.forEachSegment(emit.i32(1), none, [&](const Segment& segment, ValueRange soFar) {
      return Values{emit.wrap(soFar[0]) + countLanes(tiles.classify(segment, TileOrder::Ascending).visited)};
    });
  })[0]);
}

/// A block's place is the number of those that go before it.
void KeyBlocks::sort() {
  PlanBuilder& plan = scores.plan;
  const Scalar count =
      choose(blockCount * scores.keyHeads > plan.target.computeUnits, minOf(blockCount, mostSorted), 0);
  firstSorted = blockCount - count;
  sorted = plan.allocate(emit.getI32Type(), count);
  plan.dispatch("sort_keys", count, 1, [&](Scalar index) {
    auto weightOf = [&](Scalar each) {
      return list.read({firstSorted.i32() + each, emit.i32(Weight)}, each < count);
    };
    const Scalar own = weightOf(index);
    Scalar place = emit.i32(0);
    for (int first = 0; first < mostSorted; first += plan.target.waveSize) {
      const Scalar other = plan.lane() + first;
      const Scalar weight = weightOf(other);
      place =
          place + countLanes(ballot(other < count && (weight > own || (eq(weight, own) && other < index))));
    }
    emit.when(eq(plan.lane(), 0), [&] { sorted.write(place, firstSorted.i32() + index); });
  });
}

RowBlock KeyBlocks::at(Scalar place) const {
  if (!isListed)
    return owners.locate(place, schedule.rows, emit.i64(1));
  auto uniform = [&](Scalar value) { return emit.emit<wave::UniformOp>(value.i32()); };
  const Scalar index = place - firstSorted.i32();
  const Scalar number = uniform(choose(index < 0, place, sorted.read(index, index >= 0).i32()));
  RowBlock block{owners.locate(number / 2, schedule.rows, emit.i64(1)).sequence,
                 uniform(list.read({number, emit.i32(First)}))};
  block.sequence.length = uniform(list.read({number, emit.i32(End)}));
  return block;
}

OwnRows KeyBlocks::rowsOf(const RowBlock& block, Scalar batch, Scalar head) const {
  OwnRows own{scores.cornerOf(batch, head), block, emit.i32(1), schedule.rows, /*startsAnywhere=*/isListed};
  own.corner.columns = attn::Side::Query;
  return own;
}

} // namespace samebits::passes
