#include "passes/tiling/head_order.h"

namespace samebits::passes {

HeadOrder::HeadOrder(const Scores& scores, const HeadRange& heads, Scalar items, Scalar positions)
    : heads(heads), items(items), together(heads.count) {
  if (scores.plan.target.cachedBytes == 0)
    return;
  const Scalar bytes = positions * ((scores.headSize + scores.valueSize) * tile::bytesOf(scores.element));
  const Scalar fitting = maxOf(scores.plan.target.cachedBytes / maxOf(bytes, 1), 1);
  // With fewer, the heaviest items of the last heads would end long after all others.
  const Scalar balanced = ceilDiv(2 * scores.plan.target.computeUnits, maxOf(items, 1));
  together = ceilDiv(heads.count, maxOf(ceilDiv(heads.count, maxOf(fitting, balanced)), 1));
}

HeadOrder::Place HeadOrder::at(Scalar number) const {
  auto inRange = [&](Scalar head) { return heads.first.i32() + head; };
  if (together.value() == heads.count.value())
    return {inRange(number % together.i32()), number / together.i32()};
  const Scalar first = number / (together * items).i32() * together.i32();
  const Scalar rest = number - first * items.i32();
  const Scalar count = minOf(together.i32(), heads.count.i32() - first);
  return {inRange(first + rest % count), rest / count};
}

} // namespace samebits::passes
