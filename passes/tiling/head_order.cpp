#include "passes/tiling/head_order.h"

#include "passes/tiling/table_form.h"

namespace samebits::passes {

/// Whether the mod loads for each score what all sequences share.
static bool sharesTable(const Scores& scores) {
  const Dependence dependence(scores.scoreMod);
  return scores.queries.isDense() && scores.keys.isDense() && !scores.mask.origins.varyByRow() &&
         scores.loadsBy({attn::Variable::QueryIndex}, [&](attn::LoadOp load) {
           return isByPosition(load.getIndices()) && !dependence.onAny(load, {attn::Variable::Batch});
         });
}

HeadOrder::HeadOrder(const Scores& scores, const HeadRange& heads, Scalar items, Scalar sequences,
                     Scalar positions)
    : heads(heads), items(items), together(heads.count) {
  const Target& target = scores.plan.target;
  if (target.cachedBytes == 0)
    return;
  sequences = maxOf(sequences, 1);
  Scalar bytes = positions * ((scores.headSize + scores.valueSize) * tile::bytesOf(scores.element));
  Scalar inOneGo = items / sequences;
  if (sharesTable(scores)) {
    interleaved = choose(bytes <= target.cachedBytes / sequences, sequences, 1);
    bytes = bytes * interleaved;
    inOneGo = inOneGo * interleaved;
  }
  // With fewer, the heaviest items of the last heads would end long after all others.
  const Scalar balanced = ceilDiv(2 * target.computeUnits, maxOf(inOneGo, 1));
  const Scalar fitting = target.cachedBytes / maxOf(bytes, 1);
  together = ceilDiv(heads.count, maxOf(ceilDiv(heads.count, maxOf(fitting, balanced)), 1));
}

HeadOrder::Place HeadOrder::at(Scalar number) const {
  auto inRange = [&](Scalar head) { return heads.first.i32() + head; };
  if (together.value() == heads.count.value())
    return {inRange(number % together.i32()), number / together.i32()};
  // The smaller run of heads comes first, since the last must have the items to level the load.
  const Scalar missing = (roundUp(heads.count, maxOf(together, 1)) - heads.count).i32();
  const Scalar run = (number + missing * items.i32()) / (together * items).i32();
  const Scalar first = maxOf(run * together.i32() - missing, 0);
  const Scalar rest = number - first * items.i32();
  const Scalar count = choose(eq(run, 0), together.i32() - missing, together.i32());
  Scalar item = rest / count;
  if (interleaved.isSet())
    item = item % interleaved.i32() * (items / interleaved).i32() + item / interleaved.i32();
  return {inRange(first + rest % count), item};
}

} // namespace samebits::passes
