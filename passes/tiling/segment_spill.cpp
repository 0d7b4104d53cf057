#include "passes/tiling/segment_spill.h"

#include "ir/wave.h"

namespace samebits::passes {

static constexpr int runLength = runBytes / sizeof(float);

SegmentSpill::SegmentSpill(const Scores& scores, const Choices& choices, Scalar needed)
    : scores(scores), isByWorkgroup(choices.front().schedule.drawsItems()) {
  PlanBuilder& plan = scores.plan;
  Emitter& emit = plan.emit;
  const Sequences& queries = scores.queries;
  // The second pass has the usual schedule's sums, and keeps no columns.
  Scalar isUsed = emit.boolean(isUsedBy(prefillSchedule(scores)));
  for (const Choice& choice : choices)
    isUsed = isUsed || (choice.isTaken && emit.boolean(isUsedBy(choice.schedule) &&
                                                       choice.schedule.keptColumns < scores.valueSize));
  isUsed = isUsed && needed && TileIterator::segmentsIn(scores, scores.keys.capacity()) > 1;
  if (isByWorkgroup) {
    // The second pass has no more workgroups than the card has compute units, and fewer rows in each.
    Scalar rows = emit.i64(0);
    for (const Choice& choice : choices) {
      const int height = choice.schedule.rows;
      rows =
          maxOf(rows, minOf(QueryBlocks(scores, height, scores.spread()).count(), plan.target.computeUnits) *
                          height);
    }
    area = plan.allocateIf(isUsed, emit.getF32Type(), rows * scores.valueSize);
    return;
  }
  area = plan.allocateIf(isUsed, emit.getF32Type(),
                         {emit.i64(scores.valueSize / runLength),
                          queries.isPacked() ? emit.i64(1) : queries.count(), scores.heads / scores.spread(),
                          queries.capacity() * scores.spread(), emit.i64(runLength)});
  if (queries.isPacked())
    area.strides[1] = emit.i64(0);
  area = area.permuted({1, 2, 3, 0, 4});
}

bool SegmentSpill::isUsedBy(const Schedule& schedule) const {
  return scores.valueSize > 64 || scores.headSize > 128 || schedule.waves > 8 || scores.element.isF32() ||
         !scores.plan.target.multipliesAsynchronously;
}

RowPlace SegmentSpill::locate(const Tiles& tiles, const QueryBlock& own, Scalar place, Scalar column) const {
  Emitter& emit = scores.plan.emit;
  if (isByWorkgroup) {
    const Scalar first = (emit.emit<wave::WorkgroupOp>() * scores.valueSize + column) * tiles.height();
    return {area.addressOf(first + place * runLength), emit.boolean(true),
            emit.i64(tiles.height() * runBytes)};
  }
  const Sequence& sequence = own.block.sequence;
  const Scalar row = own.rowAt(tiles, place);
  return {area.addressOf({sequence.batch, own.corner.head / own.spread, sequence.begin * own.spread + row,
                          column / runLength}),
          own.exists(row), area.strides[3] * area.elementBytes()};
}

} // namespace samebits::passes
