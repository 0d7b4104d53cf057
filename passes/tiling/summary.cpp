#include "passes/tiling/summary.h"

#include "ir/lanes.h"

namespace samebits::passes {

using attn::Variable;

Summary::Summary(const ScoreMatrix& matrix, attn::Side side, Region& region, Jobs& jobs)
    : matrix(&matrix), side(side) {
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
                                    {isPerHead ? matrix.heads : one, sequences.blockCount(granule, one),
                                     emit.i64(std::ssize(attn::yieldedBy(region))), emit.i64(2)});
    jobs.push_back(
        {{extremes.shape[0], extremes.shape[1], emit.i64(granule)},
         [*this, &region, sequences](ArrayRef<Scalar> point) { write(region, sequences, point); }});
    return extremes;
  });
}

/// Each lane takes one position, and the lanes of a granule meet in a butterfly.
void Summary::write(Region& region, const Sequences& sequences, ArrayRef<Scalar> point) const {
  Emitter& emit = matrix->plan.emit;
  const RowBlock block = sequences.locate(point[1].i32(), granule, emit.i64(1));
  emit.when(block.first < block.sequence.length, [&] {
    ScorePlace place = matrix->cornerOf(block.sequence.batch, point[0].i32());
    place.query = place.key = minOf(block.first + point[2].i32(), block.sequence.length - 1);
    Values own;
    for (const Scalar value : matrix->evaluate(region, place))
      own.append(2, value);
    const Scalar lane = matrix->plan.lane();
    const Values found =
        emit.loop(0, emit.i32(llvm::Log2_32(granule)), 1, own, [&](Scalar round, ValueRange soFar) {
          Values next;
          for (auto [i, bound] : llvm::enumerate(emit.wrap(soFar))) {
            const Scalar other = fromLane(bound, lane ^ (1 << round));
            next.push_back(i % 2 == 0 ? minOf(bound, other) : maxOf(bound, other));
          }
          return next;
        });
    emit.when(eq(point[2], 0), [&] {
      for (auto [i, bound] : llvm::enumerate(emit.wrap(found)))
        extremes.write(
            {point[0], point[1], emit.i64(static_cast<int>(i / 2)), emit.i64(static_cast<int>(i % 2))},
            bound);
    });
  });
}

Scalars Summary::ofGranule(const ScorePlace& place, Scalar number, int slot) const {
  Emitter& emit = matrix->plan.emit;
  if (isPerSequence)
    number = number + matrix->sequencesOf(side).firstBlockOf(place.sequenceOf(side), granule, emit.i64(1));
  auto read = [&](int end) {
    return extremes.read({isPerHead ? place.head : emit.i32(0), number, emit.i32(slot), emit.i32(end)});
  };
  return {read(0), read(1)};
}

Scalars Summary::over(const ScorePlace& place, const Span& span, int slot) const {
  Emitter& emit = matrix->plan.emit;
  if (span.maxCount == 0)
    return {emit.i64(INT64_MIN), emit.i64(INT64_MAX)};
  Scalars bounds{emit.i64(INT64_MAX), emit.i64(INT64_MIN)};
  for (int offset = 0; offset < span.maxCount; offset += granule) {
    const Scalars part = ofGranule(place, minOf(span.first + offset, span.last) / granule, slot);
    bounds = {minOf(bounds[0], part[0]), maxOf(bounds[1], part[1])};
  }
  return bounds;
}

} // namespace samebits::passes
