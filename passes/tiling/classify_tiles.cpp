// Runs the tile tests of mask analysis. Each lane tests one tile of a sweep, so two ballots give a
// workgroup all that it has to visit, with no table of tiles in memory.

#include "ir/wave.h"
#include "passes/tiling/scores.h"

namespace samebits {

using attn::Side;
using attn::Variable;

/// A summary holds the extremes of each run of this many positions. Every tile is a multiple of it.
static constexpr int granule = 32;

void Scores::summarise(Side side) {
  Emitter& emit = plan.emit;
  Region& region = mask.getSummary(side);
  const Dependence dependence(region);
  Summary& summary = summaries[static_cast<int>(side)];
  summary.isPerHead = dependence.readsAny({Variable::Head});
  summary.isPerSequence = dependence.readsAny({Variable::Batch}) || !queries.isDense() || !keys.isDense();

  const Scalar one = emit.i64(1);
  const Sequences sequences =
      summary.isPerSequence ? sequencesOf(side) : Sequences::dense(one, sequencesOf(side).capacity());
  const int valueCount = static_cast<int>(attn::yieldedBy(region).size());
  const Scalars domain{summary.isPerHead ? heads : one, sequences.blockCount(granule, one)};
  summary.extremes =
      plan.allocate(emit.getI64Type(), {domain[0], domain[1], emit.i64(valueCount), emit.i64(2)});

  // Several positions a step, so that their loads are in flight together.
  const int perStep = region.front().getOperations().size() < 32 ? 8 : 1;
  plan.forEachPoint("summarise", domain, [&](ArrayRef<Scalar> point) {
    const RowBlock block = sequences.locate(point[1].i32(), granule, one);
    ScorePlace place{queries.at(block.sequence.batch), keys.at(block.sequence.batch), point[0].i32()};
    Values inits;
    for (int i = 0; i < valueCount; ++i)
      inits.append({emit.i64(INT64_MAX), emit.i64(INT64_MIN)});
    const Scalar end = minOf(block.first + granule, block.sequence.length);
    const Values extremes = emit.loop(block.first, end, perStep, inits, [&](Scalar first, ValueRange soFar) {
      Scalars next = emit.wrap(soFar);
      for (int step = 0; step < perStep; ++step) {
        place.query = place.key = minOf(first + step, end - 1);
        for (auto [i, value] : llvm::enumerate(evaluate(region, place, {}))) {
          next[2 * i] = minOf(next[2 * i], value);
          next[2 * i + 1] = maxOf(next[2 * i + 1], value);
        }
      }
      return valuesOf(next);
    });
    for (int i = 0; i < 2 * valueCount; ++i)
      summary.extremes.write({point[0], point[1], emit.i64(i / 2), emit.i64(i % 2)}, emit.wrap(extremes[i]));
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

TileClasses Scores::classify(Side swept, const ScorePlace& place, Scalar headCount, const Span& own,
                             Scalar start, int tileSize, int tileCount) {
  Emitter& emit = plan.emit;
  const Scalar length = (swept == Side::Query ? place.queries : place.keys).length;
  const Scalar lane = emit.emit<wave::ThreadOp>() & (plan.target.waveSize - 1);
  const Scalar exists = lane < tileCount && start + lane * tileSize < length;
  // A lane without a tile tests the first one, so that all its reads are in range.
  const Scalar first = choose(exists, start + lane * tileSize, start);
  const Span span{first, minOf(first + tileSize, length) - 1, tileSize};
  auto boxOf = [&](const Span& rows) {
    return swept == Side::Query ? std::array{span, rows} : std::array{rows, span};
  };
  const std::array<Span, 2> box = boxOf(own);

  Scalars kept{emit.boolean(true), emit.boolean(!mask)};
  if (mask && !mask.getTileTest().empty()) {
    const bool variesByHead =
        Dependence(mask.getKeep()).readsAny({Variable::Head}) && headCount.constant() != 1;
    auto testHead = [&](Scalar member, ValueRange soFar) {
      ScorePlace inHead = place;
      inHead.head = place.head + member;
      const Scalars result = testBox(inHead, box);
      return valuesOf({emit.wrap(soFar[0]) || result[0], emit.wrap(soFar[1]) && result[1]});
    };
    kept = variesByHead ? emit.wrap(emit.loop(0, headCount, 1,
                                              valuesOf({emit.boolean(false), emit.boolean(true)}), testHead))
                        : testBox(place, box);
    // Waves visit tiles together, but each may find one full for its own rows.
    if (headCount.constant() == 1 && !plan.target.hasGroups()) {
      const int rows = plan.target.rowsPerWave;
      const Scalar wave = emit.emit<wave::UniformOp>(emit.emit<wave::ThreadOp>()) / plan.target.waveSize;
      const Scalar firstRow = minOf(own.first + wave * rows, own.last);
      kept[1] = testBox(place, boxOf({firstRow, minOf(firstRow + (rows - 1), own.last), rows}))[1];
    }
  }
  return {emit.emit<wave::BallotOp>(exists && kept[0]),
          emit.emit<wave::BallotOp>(kept[1] && first + tileSize <= length)};
}

} // namespace samebits
