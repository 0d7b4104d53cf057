#include "passes/tiling/backward_by_keys.h"

#include "passes/tiling/table_check.h"

namespace samebits::passes {

using Sum = KeyGradients::Sum;

static constexpr int fewWorkgroups = 128;

static KeyStep stepFor(Region& scoreGrad, bool withKey) {
  if (!withKey)
    return KeyStep::Weights;
  const bool passesAsItIs =
      scoreGrad.empty() || scoreGrad.front().getTerminator()->getOperand(0).getDefiningOp<attn::VariableOp>();
  return passesAsItIs ? KeyStep::Gradients : KeyStep::GradientsThroughMod;
}

KeyWalk::KeyWalk(Backward& backward, bool withKey, bool withValue, bool mayRead)
    : backward(backward), scores(backward.scores), plan(scores.plan),
      schedule(keyGradientSchedule(scores, stepFor(backward.op.getScoreGrad(), withKey))),
      owners(scores.keys.isPacked() ? scores.keys
                                    : Sequences::dense(scores.key.shape[0], scores.keys.capacity())),
      sharers(choose(eq(owners.count(), 1), scores.queries.count(), 1)),
      blocks(owners.blockCount(schedule.rows, plan.emit.i64(1)) * scores.keyHeads) {
  attn::AttentionGradOp op = backward.op;
  const Scalar one = plan.emit.i64(1);
  if (mayRead)
    schedule.judgeSquares();
  isOrdered =
      scores.isWide() || op.getOrder(op.findSum(withKey ? attn::KeySum : attn::ValueSum).getResultNumber()) !=
                             attn::Order::Unordered;
  sums.shares = isOrdered ? one : choose(blocks <= fewWorkgroups, plan.emit.i64(atomicShares), 1);
  auto define = [&](int number, int width) {
    Sum sum{scores.keys.byHead(results.emplace_back(plan, plan.define(op.findSum(number)), -1).view)};
    if (!isOrdered) {
      View split = sum.whole;
      split.shape.front() = choose(sums.shares > 1, scores.keys.isPacked() ? one : split.shape.front(), 0);
      sum.atomic.emplace(plan, split, attn::Order::Unordered);
    }
    sums.widths.push_back(width);
    return sum;
  };
  if (withKey)
    sums.key = define(attn::KeySum, backward.sliceWidth());
  if (withValue)
    sums.value = define(attn::ValueSum, scores.valueSize);
}

Scalar KeyWalk::maySplit() const {
  return scores.mask.origins.varyByRow() ? plan.emit.boolean(false) : eq(sharers, 1);
}

void KeyWalk::launch(Scalar needed) {
  const Scalar parts = isOrdered ? choose(maySplit(), QueryParts::mostIn(scores), 1) : sums.shares;
  // Under a mask, about half of the parts have no work.
  const Scalar busy = blocks * (scores.mask.exists() && isOrdered ? ceilDiv(parts, 2) : parts);
  for (const Choice& choice : keyGradientChoices(scores, schedule, busy))
    launch(choice.schedule, HeadRange::all(scores), needed && choice.isTaken, nullptr);
}

void KeyWalk::launch(const StoredGradients::Round& round) {
  Schedule reading = keyGradientSchedule(scores, KeyStep::Nothing);
  reading.judgeSquares();
  launch(reading, round.heads, round.isUsed, &round);
}

void KeyWalk::launch(const Schedule& chosen, const HeadRange& heads, Scalar needed,
                     const StoredGradients::Round* round) {
  if (needed.constant() == 0)
    return;
  const KeyBlocks keyBlocks(scores, chosen, owners);
  const Scalar count = choose(needed, keyBlocks.count() * heads.count, 0);
  const HeadOrder order(scores, heads, keyBlocks.count(), owners.count(),
                        scores.queries.total() * scores.group / maxOf(owners.count(), 1));
  KeyLaunch own{sums, chosen, keyBlocks, heads, order, round};
  if (isOrdered && scores.group.constant() != 1) {
    own.parts.emplace(scores, chosen.rows, sums.widths, count,
                      sums.key ? llvm::divideCeil(scores.headSize, backward.sliceWidth()) : 1, maySplit());
    own.shares = own.parts->shares();
  }
  plan.forWork(sums.key ? "key_gradient" : "value_gradient", count * own.shares, chosen, [&](Scalar rank) {
    const Scalar item = own.parts ? own.parts->itemAt(rank) : rank;
    sumKeyBlock(backward, own, item, sharers.i32(),
                own.parts ? own.parts->shareOf(item) : item / count.i32());
  });
  if (own.parts && own.shares.constant() != 1)
    plan.forWork("add_parts", choose(own.shares > 1, count, 0), chosen,
                 [&](Scalar item) { addKeyParts(backward, own, item); });
}

void KeyWalk::finish() {
  SmallVector<RowResult> rowResults;
  for (const std::optional<Sum>& sum : {sums.key, sums.value}) {
    if (!sum)
      continue;
    if (sum->atomic)
      sum->atomic->finish();
    rowResults.push_back({sum->whole, attn::Side::Key});
  }
  TableCheck(scores, rowResults).launch();
  for (AlignedRows& result : results)
    result.copyOut();
}

} // namespace samebits::passes
