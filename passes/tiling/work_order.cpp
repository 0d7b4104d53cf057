#include "passes/tiling/work_order.h"

#include "ir/lanes.h"

namespace samebits::passes {

static constexpr int mostSorted = 256;

WorkOrder::WorkOrder(PlanBuilder& plan, Scalar blocks, Scalar needed, function_ref<Scalar(Scalar)> weigh) {
  Emitter& emit = plan.emit;
  const Scalar count = choose(needed, minOf(blocks, mostSorted), 0);
  firstSorted = blocks - count;
  const View weights = plan.allocate(emit.getI32Type(), count);
  sorted = plan.allocate(emit.getI32Type(), count);
  plan.dispatch("weigh_work", count, 1, [&](Scalar index) {
    const Scalar weight = weigh(firstSorted.i32() + index);
    emit.when(eq(plan.lane(), 0), [&] { weights.write(index, weight); });
  });
  // A block's place is the number of those that go before it.
  plan.dispatch("order_work", count, 1, [&](Scalar index) {
    const Scalar own = weights.read(index);
    Scalar place = emit.i32(0);
    for (int first = 0; first < mostSorted; first += plan.target.waveSize) {
      const Scalar other = plan.lane() + first;
      const Scalar weight = weights.read(other, other < count);
      place =
          place + countLanes(ballot(other < count && (weight > own || (eq(weight, own) && other < index))));
    }
    emit.when(eq(plan.lane(), 0), [&] { sorted.write(place, firstSorted.i32() + index); });
  });
}

Scalar WorkOrder::at(Scalar place) const {
  if (!firstSorted.isSet())
    return place;
  const Scalar index = place - firstSorted.i32();
  return choose(index < 0, place, sorted.read(index, index >= 0).i32());
}

} // namespace samebits::passes
