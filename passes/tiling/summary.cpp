#include "passes/tiling/summary.h"

#include "ir/lanes.h"

namespace samebits::passes {

using attn::Variable;

/// For each value, its least and greatest in the lanes of a granule from this one on, or up to it.
static Scalars scan(ArrayRef<Scalar> values, Scalar lane, bool upTo) {
  Emitter& emit = lane.emitter();
  Values own;
  for (const Scalar value : values)
    own.append(2, value);
  return emit.wrap(
      emit.loop(0, emit.i32(llvm::Log2_32(granule)), 1, own, [&](Scalar round, ValueRange soFar) {
        const Scalar partner = upTo ? maxOf(lane - (1 << round), lane & -granule)
                                    : minOf(lane + (1 << round), lane | (granule - 1));
        Values next;
        for (auto [i, bound] : llvm::enumerate(emit.wrap(soFar))) {
          const Scalar other = fromLane(bound, partner);
          next.push_back(i % 2 == 0 ? minOf(bound, other) : maxOf(bound, other));
        }
        return next;
      }));
}

Summary::Summary(const ScoreMatrix& matrix, attn::Side side, Region& region, Jobs& jobs, bool isExact)
    : matrix(&matrix), side(side), isExact(isExact) {
  Emitter& emit = matrix.plan.emit;
  const Dependence dependence(region);
  isPerHead = dependence.readsAny({Variable::Head});
  isPerSequence =
      dependence.readsAny({Variable::Batch}) || !matrix.queries.isDense() || !matrix.keys.isDense();

  const Scalar one = emit.i64(1);
  const Sequences sequences =
      isPerSequence ? matrix.sequencesOf(side) : Sequences::dense(one, matrix.sequencesOf(side).capacity());
  const std::string name = "summary of region " + std::to_string(region.getRegionNumber());
  extremes = matrix.tableFor(region.getParentOp()->getResult(0), name, [&] {
    extremes = matrix.plan.allocate(emit.getI64Type(),
                                    {isPerHead ? matrix.heads : one, emit.i64(isExact ? granule : 1),
                                     emit.i64(isExact ? 2 : 1), sequences.blockCount(granule, one),
                                     emit.i64(std::ssize(attn::yieldedBy(region))), emit.i64(2)});
    jobs.push_back(
        {{extremes.shape[0], extremes.shape[3], emit.i64(granule)},
         [*this, &region, sequences](ArrayRef<Scalar> point) { write(region, sequences, point); }});
    return extremes;
  });
}

/// Each lane takes one position, and the lanes of a granule scan it in both directions.
void Summary::write(Region& region, const Sequences& sequences, ArrayRef<Scalar> point) const {
  Emitter& emit = matrix->plan.emit;
  const RowBlock block = sequences.locate(point[1].i32(), granule, emit.i64(1));
  emit.when(block.first < block.sequence.length, [&] {
    ScorePlace place = matrix->cornerOf(block.sequence.batch, point[0].i32());
    place.query = place.key = minOf(block.first + point[2].i32(), block.sequence.length - 1);
    const Scalars values = matrix->evaluate(region, place);
    const Scalar phase = point[2].i32();
    for (int upTo = 0; upTo <= int{isExact}; ++upTo) {
      const Scalars bounds = scan(values, matrix->plan.lane(), upTo);
      emit.when(phase < extremes.shape[1].i32(), [&] {
        for (int i = 0; i < std::ssize(bounds); ++i)
          extremes.write({point[0], phase, emit.i32(upTo), point[1], emit.i32(i / 2), emit.i32(i % 2)},
                         bounds[i]);
      });
    }
  });
}

Scalars Summary::read(const ScorePlace& place, Scalar number, Scalar phase, bool upTo, int slot) const {
  Emitter& emit = matrix->plan.emit;
  if (isPerSequence)
    number = number + matrix->sequencesOf(side).firstBlockOf(place.sequenceOf(side), granule, emit.i64(1));
  auto bound = [&](int end) {
    return extremes.read(
        {isPerHead ? place.head : emit.i32(0), phase, emit.i32(upTo), number, emit.i32(slot), emit.i32(end)});
  };
  return {bound(0), bound(1)};
}

Scalars Summary::ofGranule(const ScorePlace& place, Scalar number, int slot) const {
  return read(place, number, number.emitter().i32(0), /*upTo=*/false, slot);
}

/// Within one granule each end gives bounds, and the tighter ones are exact for rising values.
Scalars Summary::exactlyOver(const ScorePlace& place, const Span& span, int slot) const {
  const Scalar first = span.first / granule;
  const Scalar last = span.last / granule;
  const Scalars head = read(place, first, span.first % granule, /*upTo=*/false, slot);
  const Scalars tail = read(place, last, span.last % granule, /*upTo=*/true, slot);
  Scalars bounds{choose((head[0] < tail[0]) ^ eq(first, last), head[0], tail[0]),
                 choose((head[1] > tail[1]) ^ eq(first, last), head[1], tail[1])};
  for (int inner = 1; (inner + 1) * granule < span.maxCount; ++inner) {
    const Scalars part = ofGranule(place, minOf(first + inner, last), slot);
    const Scalar isInside = first + inner < last;
    bounds = {choose(isInside && part[0] < bounds[0], part[0], bounds[0]),
              choose(isInside && part[1] > bounds[1], part[1], bounds[1])};
  }
  return bounds;
}

Scalars Summary::over(const ScorePlace& place, const Span& span, int slot) const {
  Emitter& emit = matrix->plan.emit;
  if (span.maxCount == 0)
    return {emit.i64(INT64_MIN), emit.i64(INT64_MAX)};
  if (isExact)
    return exactlyOver(place, span, slot);
  Scalars bounds{emit.i64(INT64_MAX), emit.i64(INT64_MIN)};
  for (int offset = 0; offset < span.maxCount; offset += granule) {
    const Scalars part = ofGranule(place, minOf(span.first + offset, span.last) / granule, slot);
    bounds = {minOf(bounds[0], part[0]), maxOf(bounds[1], part[1])};
  }
  return bounds;
}

} // namespace samebits::passes
