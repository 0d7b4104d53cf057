#include "passes/tiling/origins.h"

#include "ir/lanes.h"

namespace samebits::passes {

using attn::Side;

/// A multiple of every segment.
static constexpr int64_t period = 1 << 20;
static constexpr int notFound = INT32_MAX;

Origins::Origins(const ScoreMatrix& matrix, attn::MaskOp mask, Jobs& early, Jobs& late)
    : mask(mask), isGiven(mask.getGiven()), encloses(mask.getEncloses()), hasIds(!mask.getQueryId().empty()) {
  if (mask.getFirstKey().empty() && mask.getKeyId().empty())
    return;
  this->matrix = &matrix;
  Emitter& emit = matrix.plan.emit;
  isPerRow = hasIds || Dependence(mask.getFirstKey()).readsAny({attn::Variable::QueryIndex});
  if (!mask.getKeyId().empty())
    tabulate(Side::Key, emit.boolean(true), early, late);
  if (hasIds && matrix.plan.isInBackward())
    tabulate(Side::Query,
             matrix.queries.isDense() ? ne(matrix.queries.capacity(), matrix.keys.capacity())
                                      : emit.boolean(true),
             early, late);
}

void Origins::tabulate(Side columns, Scalar needed, Jobs& early, Jobs& late) {
  PlanBuilder& plan = matrix->plan;
  const Scalar one = plan.emit.i64(1);
  const Sequences& rows = matrix->sequencesOf(otherThan(columns));
  const Summary ids(*matrix, columns, mask.getId(columns), early);
  std::optional<View>& table = tables[static_cast<int>(columns)];
  table = matrix->tableFor(mask, "origins among " + stringifySide(columns).str(), [&] {
    const bool isPacked = hasIds && rows.isPacked();
    table = plan.allocateIf(needed, plan.emit.getI32Type(),
                            {isPacked ? one : rows.count(), hasIds ? rows.capacity() : one});
    if (isPacked)
      table->strides[0] = plan.emit.i64(0);
    const Scalar waves = hasIds ? rows.blockCount(plan.target.waveSize, one) : rows.count();
    late.push_back({{choose(needed, waves, 0), plan.emit.i64(plan.target.waveSize)},
                    [*this, columns, ids](ArrayRef<Scalar> point) { writeOrigins(columns, ids, point); }});
    return *table;
  });
}

Scalar Origins::idAt(Side side, const ScorePlace& place, Scalar position) const {
  return matrix->evaluate(attn::MaskOp(mask).getId(side), place.movedTo(side, position))[0];
}

/// Each lane has a row, and the wave makes one search for each run of equal ids.
void Origins::writeOrigins(Side columns, const Summary& ids, ArrayRef<Scalar> point) const {
  Emitter& emit = matrix->plan.emit;
  const View& table = *tables[static_cast<int>(columns)];
  const Scalar lane = point[1].i32();
  if (!hasIds) {
    const Scalar origin = search(matrix->cornerOf(point[0].i32(), emit.i32(0)), ids, emit.i64(0));
    return emit.when(eq(lane, 0), [&] { table.write(point[0], origin); });
  }
  const Side side = otherThan(columns);
  const RowBlock block =
      matrix->sequencesOf(side).locate(point[0].i32(), matrix->plan.target.waveSize, emit.i64(1));
  emit.when(block.first < block.sequence.length, [&] {
    ScorePlace place = matrix->cornerOf(block.sequence.batch, emit.i32(0));
    place.columns = columns;
    const Scalar row = block.first + lane;
    const Scalar id = idAt(side, place, minOf(row, block.sequence.length - 1));
    const Scalar startsRun = eq(lane, 0) || ne(id, fromLane(id, maxOf(lane - 1, 0)));
    const Values origin =
        forEachLane(ballot(startsRun), emit.i32(0).value(), [&](Scalar leader, ValueRange soFar) {
          return Values{
              choose(lane >= leader, search(place, ids, fromLane(id, leader)), emit.wrap(soFar[0]))};
        });
    emit.when(row < block.sequence.length,
              [&] { table.write({block.sequence.batch, block.sequence.begin + row}, emit.wrap(origin[0])); });
  });
}

/// An id whose first run is one position long gets that position's complement, and so tiles from 0 on. Either
/// it is a document whose one key has the same bits anywhere, or ids are scattered, and a pass for each would
/// cost too much.
Scalar Origins::search(const ScorePlace& place, const Summary& ids, Scalar id) const {
  Emitter& emit = matrix->plan.emit;
  const Scalar lane = matrix->plan.lane();
  const Scalar length = place.sequenceOf(place.columns).length;
  const Scalar granules = ceilDiv(length, granule);
  auto hasId = [&](Scalar position) {
    return position < length && eq(idAt(place.columns, place, minOf(position, length - 1)), id);
  };
  auto unlessFound = [&](ValueRange found, function_ref<Values()> body) {
    return emit.when(eq(emit.wrap(found[0]), notFound), found, body);
  };
  auto searchGranules = [&](Scalar first, ValueRange before) {
    return unlessFound(before, [&] {
      const Scalars bounds = ids.ofGranule(place, minOf(first + lane, granules - 1), 0);
      const Scalar candidates = ballot(first + lane < granules && bounds[0] <= id && id <= bounds[1]);
      return forEachLane(candidates, before, [&](Scalar candidate, ValueRange found) {
        return unlessFound(found, [&] {
          const Scalar start = (first + candidate) * granule;
          const Scalar hits = ballot(hasId(start + lane));
          return Values{choose(ne(hits, 0), start + firstLaneOf(hits), notFound)};
        });
      });
    });
  };
  const Scalar found = emit.wrap(
      emit.loop(0, granules, matrix->plan.target.waveSize, emit.i32(notFound).value(), searchGranules)[0]);
  return emit.wrap(emit.when(ne(found, notFound), emit.i32(0).value(), [&] {
    return Values{hasIds ? choose(hasId(found + 1), found, found ^ -1) : found};
  })[0]);
}

Scalar Origins::read(Side columns, const ScorePlace& place, Scalar guard) const {
  const std::optional<View>& table = tables[static_cast<int>(columns)];
  if (!table)
    return matrix->plan.emit.i64(0);
  const Sequence& rows = place.sequenceOf(otherThan(columns));
  return hasIds ? table->read({rows.batch, rows.begin + place.positionOf(otherThan(columns))}, guard)
                : table->read(rows.batch, guard);
}

Scalar Origins::amongKeys(const ScorePlace& place, Scalar guard) const {
  Region& firstKey = attn::MaskOp(mask).getFirstKey();
  if (isGiven)
    return matrix->evaluate(firstKey, place)[0];
  const Scalar found = maxOf(read(Side::Key, place, guard), 0);
  return firstKey.empty() ? found : maxOf(found, matrix->evaluate(firstKey, place)[0]);
}

Scalar Origins::documentStart(const ScorePlace& place) const {
  Emitter& emit = place.query.emitter();
  if (!exist())
    return emit.i64(0);
  const Scalar origin = amongKeys(place, emit.boolean(true));
  if (isGiven)
    return origin;
  return minOf(maxOf(origin, read(Side::Key, place, emit.boolean(true)) ^ -1), place.keys.length);
}

Scalar Origins::of(const ScorePlace& place) const {
  const Scalar length = place.sequenceOf(place.columns).length;
  if (place.columns == Side::Key) {
    const Scalar origin = amongKeys(place, matrix->plan.emit.boolean(true));
    return (isGiven ? -(-origin & (period - 1)) : minOf(origin, length)).i32();
  }
  const Scalar isSquare = eq(place.queries.length, place.keys.length);
  const Scalar origin = choose(isSquare, amongKeys(place.movedTo(Side::Query, place.key), isSquare),
                               read(Side::Query, place, !isSquare));
  return minOf(maxOf(origin, 0), length).i32();
}

} // namespace samebits::passes
