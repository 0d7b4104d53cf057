// Runs the tile tests of mask analysis. Each lane tests one tile of a sweep, so two ballots give a
// workgroup all that it has to visit, with no table of tiles in memory.

#include "ir/lanes.h"
#include "passes/tiling/scores.h"

namespace samebits {

using attn::Side;
using attn::Variable;

/// A summary holds the extremes of each run of this many positions. Every tile is a multiple of it.
static constexpr int granule = 32;

Span OwnRows::spanOf(Scalar first, int rows) const {
  const int64_t heads = spread.constant().value_or(1);
  const int positions = static_cast<int>(llvm::divideCeil(rows, heads));
  const bool isAligned = spread.constant() && llvm::isPowerOf2_64(heads);
  return {minOf(first, end() - 1) / spread, (minOf(first + rows, end()) - 1) / spread,
          positions + (isAligned ? 0 : granule)};
}

void Scores::summarise(Side side, Values operands) {
  Emitter& emit = plan.emit;
  Region& region = mask.getSummary(side);
  const Dependence dependence(region);
  Summary& summary = summaries[static_cast<int>(side)];
  summary.isPerHead = dependence.readsAny({Variable::Head});
  summary.isPerSequence = dependence.readsAny({Variable::Batch}) || !queries.isDense() || !keys.isDense();

  const Scalar one = emit.i64(1);
  const Sequences sequences =
      summary.isPerSequence ? sequencesOf(side) : Sequences::dense(one, sequencesOf(side).capacity());
  operands.push_back(mask);
  summary.extremes = plan.once(stringifySide(side), operands, [&] {
    summary.extremes =
        plan.allocate(emit.getI64Type(), {summary.isPerHead ? heads : one, sequences.blockCount(granule, one),
                                          emit.i64(std::ssize(attn::yieldedBy(region))), emit.i64(2)});
    writeExtremes(side, sequences);
    return summary.extremes;
  });
}

/// Each lane takes one position, and the lanes of a granule meet in a butterfly.
void Scores::writeExtremes(Side side, const Sequences& sequences) {
  Emitter& emit = plan.emit;
  const View& extremes = summaries[static_cast<int>(side)].extremes;
  plan.forEachPoint(
      "summarise", {extremes.shape[0], extremes.shape[1], emit.i64(granule)}, [&](ArrayRef<Scalar> point) {
        const RowBlock block = sequences.locate(point[1].i32(), granule, emit.i64(1));
        emit.when(block.first < block.sequence.length, [&] {
          const Scalar position = minOf(block.first + point[2].i32(), block.sequence.length - 1);
          const ScorePlace place{queries.at(block.sequence.batch), keys.at(block.sequence.batch),
                                 point[0].i32(), position, position};
          Values own;
          for (const Scalar value : evaluate(mask.getSummary(side), place, {}))
            own.append(2, value);
          const Scalar lane = emit.emit<wave::ThreadOp>() & (plan.target.waveSize - 1);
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
      });
}

Scalars Scores::readExtrema(attn::ExtremaOp op, const ScorePlace& place, const Span& span) {
  Emitter& emit = plan.emit;
  const Summary& summary = summaries[static_cast<int>(op.getSide())];
  const Sequence& sequence = op.getSide() == Side::Query ? place.queries : place.keys;
  const Scalar head = summary.isPerHead ? place.head : emit.i32(0);
  const Scalar base = summary.isPerSequence
                          ? sequencesOf(op.getSide()).firstBlockOf(sequence, granule, emit.i64(1))
                          : emit.i32(0);
  Scalars bounds{emit.i64(INT64_MAX), emit.i64(INT64_MIN)};
  for (int offset = 0; offset < span.maxCount; offset += granule) {
    const Scalar number = base + minOf(span.first + offset, span.last) / granule;
    auto read = [&](int end) {
      return summary.extremes.read({head, number, emit.i32(op.getSlot()), emit.i32(end)});
    };
    bounds = {minOf(bounds[0], read(0)), maxOf(bounds[1], read(1))};
  }
  return bounds;
}

Scalars Scores::testBox(const ScorePlace& place, const std::array<Span, 2>& box) {
  return evaluate(mask.getTileTest(), place, {}, [&](Operation* op, ValueRange) -> std::optional<Values> {
    if (auto extrema = dyn_cast<attn::ExtremaOp>(op))
      return valuesOf(readExtrema(extrema, place, box[static_cast<int>(extrema.getSide())]));
    auto leaf = dyn_cast<attn::VariableOp>(op);
    if (!leaf)
      return std::nullopt;
    const int corner = static_cast<int>(leaf.getVariable()) - static_cast<int>(Variable::FirstQuery);
    return Values{(corner % 2 ? box[corner / 2].last : box[corner / 2].first).unsignedI64()};
  });
}

TileClasses Scores::classify(const OwnRows& own, const Schedule& schedule, Scalar start,
                             Direction direction) {
  Emitter& emit = plan.emit;
  const ScorePlace& place = own.origin;
  const Scalar length = (place.columns == Side::Query ? place.queries : place.keys).length;
  TileClasses classes{.start = start, .stride = schedule.tile};
  if (direction == Direction::Descending)
    classes = {.start = start + (schedule.sweepLength() - schedule.tile), .stride = -schedule.tile};
  const Scalar lane = emit.emit<wave::ThreadOp>() & (plan.target.waveSize - 1);
  const Scalar exists = lane < schedule.sweepTiles && classes.firstOf(lane) < length;
  // A lane without a tile tests the first one, so that all its reads are in range.
  const Scalar first = choose(exists, classes.firstOf(lane), start);
  const Span span{first, minOf(first + schedule.tile, length) - 1, schedule.tile};
  auto test = [&](Scalar firstRow, int rows) {
    std::array box{own.spanOf(firstRow, rows), span};
    if (place.columns == Side::Query)
      std::swap(box[0], box[1]);
    if (!maskVariesByHead() || own.spread.constant() == 1)
      return testBox(place, box);
    const Values none = valuesOf({emit.boolean(false), emit.boolean(true)});
    return emit.wrap(emit.loop(0, own.spread, 1, none, [&](Scalar member, ValueRange soFar) {
      ScorePlace inHead = place;
      inHead.head = place.head + member;
      const Scalars result = testBox(inHead, box);
      return valuesOf({emit.wrap(soFar[0]) || result[0], emit.wrap(soFar[1]) && result[1]});
    }));
  };

  Scalars kept{emit.boolean(true), emit.boolean(!mask)};
  if (mask && !mask.getTileTest().empty()) {
    kept = test(own.block.first, own.count);
    // Waves visit tiles together, but each may find one full for its own rows.
    if (const int rows = plan.target.rowsPerWave;
        !plan.target.hasGroups() && own.count > rows * own.spread.constant().value_or(1))
      kept[1] = test(own.block.first + plan.wave() * rows, rows)[1];
  }
  classes.visited = emit.emit<wave::BallotOp>(exists && kept[0]);
  classes.full = emit.emit<wave::BallotOp>(kept[1] && first + schedule.tile <= length);
  return classes;
}

} // namespace samebits
