#include "passes/tiling/head_order.h"

namespace samebits::passes {

HeadOrder::HeadOrder(const Scores& scores, Scalar items, Scalar positions)
    : keyHeads(scores.keyHeads), items(items), together(keyHeads) {
  if (scores.plan.target.cachedBytes == 0)
    return;
  const Scalar bytes = positions * ((scores.headSize + scores.valueSize) * tile::bytesOf(scores.element));
  const Scalar fitting = maxOf(scores.plan.target.cachedBytes / maxOf(bytes, 1), 1);
  // With fewer, the heaviest items of the last heads would end long after all others.
  const Scalar balanced = ceilDiv(2 * scores.plan.target.computeUnits, maxOf(items, 1));
  together = ceilDiv(keyHeads, maxOf(ceilDiv(keyHeads, maxOf(fitting, balanced)), 1));
}

HeadOrder::Place HeadOrder::at(Scalar number) const {
  if (together.value() == keyHeads.value())
    return {number % keyHeads.i32(), number / keyHeads.i32()};
  const Scalar first = number / (together * items).i32() * together.i32();
  const Scalar rest = number - first * items.i32();
  const Scalar count = minOf(together.i32(), keyHeads.i32() - first);
  return {first + rest % count, rest / count};
}

} // namespace samebits::passes
