#include "passes/tiling/segment_list.h"

#include "ir/lanes.h"

namespace samebits::passes {

/// So many workgroups with nothing to do take as long as the two launches that a list adds.
static constexpr int tolerableIdleItems = 1024;

SegmentList::SegmentList(const Scores& scores, Scalar longest, Scalar itemsPerSlot)
    : scores(scores), emit(scores.plan.emit), longest(longest),
      mostSegments(TileIterator::segmentsIn(scores, scores.keys.capacity())), lists(emit.i64(0)),
      slots(mostSegments * scores.keys.count()) {
  const Sequences& keys = scores.keys;
  if (keys.isDense() || longest.constant() == 0)
    return;
  const Scalar stored = keys.isPacked() ? keys.total() : scores.key.shape[0] * scores.key.shape[2];
  const Scalar fillable =
      stored / scores.numerics.keySegment + keys.count() * TileIterator::segmentsIn(scores, emit.i64(1));
  lists = ((slots - fillable) * itemsPerSlot > tolerableIdleItems).i64();
  slots = choose(isListed(), fillable, slots);
  firstSlots = scores.plan.allocateIf(isListed(), emit.getI32Type(), keys.count());
  owners = scores.plan.allocateIf(isListed(), emit.getI32Type(), slots);
  scores.plan.dispatch("list_segments", lists, 1, [&](Scalar) { handOut(); });
}

/// One wave does it, with a lane for each sequence.
void SegmentList::handOut() const {
  const int lanes = scores.plan.target.waveSize;
  const Scalar lane = scores.plan.lane();
  const Scalar count = scores.keys.count().i32();
  auto serveSome = [&](Scalar first, ValueRange soFar) {
    const Scalar batch = first + lane;
    const ScorePlace corner = scores.cornerOf(minOf(batch, count - 1), emit.i32(0));
    const Scalar wants = batch < count && corner.queries.length <= longest.i32();
    const Scalar need =
        choose(wants && corner.queries.length > 0, TileIterator::segmentsIn(scores, corner.keys.length), 0);
    const Scalar end = emit.wrap(soFar[0]) + sumUpToLane(need, lanes);
    // Once a sequence finds no room, none after it does.
    const Scalar fits = end <= slots.i32();
    emit.when(batch < count, [&] { firstSlots.write(batch, choose(wants && fits, end - need, -1)); });
    emit.forEach(end - need, minOf(end, slots.i32()), 1,
                 [&](Scalar slot) { owners.write(slot, choose(fits, batch, -1)); });
    return Values{minOf(fromLane(end, emit.i32(lanes - 1)), slots.i32() + 1)};
  };
  const Scalar used = emit.wrap(emit.loop(0, count, lanes, emit.i32(0).value(), serveSome)[0]);
  emit.forEach(used + lane, slots.i32(), lanes, [&](Scalar slot) { owners.write(slot, emit.i32(-1)); });
}

/// Without a list all first segments come first, since they are the likeliest to be whole.
SegmentList::Entry SegmentList::at(Scalar number) const {
  const Scalar count = scores.keys.count().i32();
  const Values unlisted = valuesOf({count - 1 - number % count, number / count});
  if (lists.constant() == 0)
    return {emit.wrap(unlisted[0]), emit.wrap(unlisted[1]), emit.boolean(true)};
  const Scalars found = emit.wrap(emit.when(isListed(), unlisted, [&] {
    const Scalar batch = owners.read(number).i32();
    return valuesOf({batch, number - firstSlots.read(batch, batch >= 0).i32()});
  }));
  return {maxOf(found[0], 0), found[1], found[0] >= 0};
}

Scalar SegmentList::serves(const Sequence& queries) const {
  return queries.length <= longest.i32() && firstSlotOf(queries.batch) >= 0;
}

Scalar SegmentList::firstSlotOf(Scalar batch) const {
  const Scalar unlisted = batch * mostSegments.i32();
  return lists.constant() == 0 ? unlisted
                               : choose(isListed(), firstSlots.read(batch, isListed()).i32(), unlisted);
}

} // namespace samebits::passes
