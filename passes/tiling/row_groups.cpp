#include "passes/tiling/row_groups.h"

namespace samebits::passes {

RowGroups::RowGroups(PlanBuilder& plan, Scalar rows, Scalar count, Value offsets)
    : plan(plan), rows(rows), groupCount(count), offsets(offsets) {
  if (offsets)
    ends = plan.viewOf(offsets);
}

RowGroups::Rows RowGroups::at(Scalar group) const {
  if (!ends) {
    const Scalar length = averageLength().i32();
    return {group, group * length, (group + 1) * length};
  }
  const Scalar all = rows.i32();
  const Scalar hasEnd = group < groupCount.i32();
  const Scalar first = minOf(maxOf(ends->read(group - 1, group > 0).i32(), 0), all);
  return {group, first, choose(hasEnd, minOf(maxOf(ends->read(group, hasEnd).i32(), first), all), all)};
}

Scalar RowGroups::blockCount(int size) const {
  return ends ? rows / size + groupCount + 1 : groupCount * ceilDiv(averageLength(), size);
}

Scalar RowGroups::firstBlockOf(const Rows& whole, int size) const {
  return ends ? whole.first / size + whole.group : whole.group * ceilDiv(averageLength(), size).i32();
}

RowGroups::Rows RowGroups::block(Scalar number, int size) const {
  Emitter& emit = plan.emit;
  Scalar group = emit.i32(0);
  if (ends) {
    // A binary search for the last group that starts at or before this block.
    const Scalar bits = 32 - emit.emit<math::CountLeadingZerosOp>(groupCount.i32());
    group = emit.wrap(emit.loop(0, bits, 1, {group.value()}, [&](Scalar step, ValueRange found) {
      const Scalar guess = minOf(emit.wrap(found[0]) + (1 << (bits - 1 - step)), groupCount.i32());
      return Values{choose(firstBlockOf(at(guess), size) <= number, guess, emit.wrap(found[0]))};
    })[0]);
  } else if (groupCount.constant() != 1) {
    group = number / ceilDiv(averageLength(), size).i32();
  }
  Rows found = at(group);
  found.first = found.first + (number - firstBlockOf(found, size)) * size;
  return found;
}

void RowGroups::checkOffset(Scalar number) const {
  if (!ends || plan.isInBackward())
    return;
  plan.emit.when(number < groupCount.i32(), [&] {
    const Scalar end = ends->read(number);
    plan.emit.when(end < ends->read(number - 1, number > 0) || end > rows, [&] {
      plan.report(plan.errorCode("the offsets " + attn::nameOf(offsets) +
                                 " must never decrease, and stay within the rows of the input"));
    });
  });
}

} // namespace samebits::passes
