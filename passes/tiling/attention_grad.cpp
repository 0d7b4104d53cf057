// Decides which walks sum which of an attention's gradients.

#include "passes/tiling/backward_by_keys.h"
#include "passes/tiling/backward_by_queries.h"
#include "passes/tiling/nodes.h"

namespace samebits::passes {

static void walkByQueries(Backward& backward, bool withQuery, ArrayRef<int> captured) {
  if (!withQuery && captured.empty())
    return;
  QueryWalk walk(backward, withQuery, captured);
  walk.launch();
  walk.finish();
}

static void walkByKeys(Backward& backward, bool withKey, bool withValue) {
  if (!withKey && !withValue)
    return;
  if (backward.scores.mask.keyLists)
    return backward.walkByLists(withKey, withValue);
  KeyWalk walk(backward, withKey, withValue);
  walk.launch(backward.plan.emit.boolean(true));
  walk.finish();
}

static void walkInTurns(Backward& backward, ArrayRef<int> captured) {
  const StoredGradients stored(backward.scores);
  QueryWalk queries(backward, /*withQuery=*/true, captured, &stored);
  KeyWalk keys(backward, /*withKey=*/true, /*withValue=*/false, /*mayRead=*/true);
  for (const StoredGradients::Round& round : stored.rounds) {
    queries.launch(round);
    keys.launch(round);
  }
  queries.finish();
  keys.launch(!stored.isUsed);
  keys.finish();
}

void tileNode(PlanBuilder& plan, attn::AttentionGradOp op) {
  Backward backward(plan, op);
  const Scores& scores = backward.scores;
  const bool hasQuery = static_cast<bool>(op.findSum(attn::QuerySum));
  const bool hasKey = static_cast<bool>(op.findSum(attn::KeySum));
  const bool hasValue = static_cast<bool>(op.findSum(attn::ValueSum));
  SmallVector<int> captured;
  SmallVector<std::pair<int, TableForm>> tables;
  for (const int sum : op.getSums()) {
    if (sum < attn::FirstCaptured)
      continue;
    if (const std::optional<TableForm> form = backward.tableFormOf(sum))
      tables.emplace_back(sum, *form);
    else
      captured.push_back(sum);
  }

  // The walk by queries reads the gradient of `out` anyway, and has the registers for `out` unless it is
  // wide.
  if (backward.missingTerms &&
      (!hasQuery || scores.valueSize > 128 || scores.isWide() || scores.mask.keyLists)) {
    backward.missingTerms->launch();
    backward.missingTerms.reset();
  }
  const ArrayRef<int> besideQuery = scores.isWide() ? ArrayRef<int>() : captured;
  const bool areJoined = hasKey && hasValue && fitsKeyAndValueGradients(scores);
  if (hasQuery && hasKey && StoredGradients::suit(scores)) {
    walkInTurns(backward, besideQuery);
  } else {
    walkByQueries(backward, hasQuery, besideQuery);
    walkByKeys(backward, hasKey, areJoined);
  }
  if (scores.isWide())
    walkByQueries(backward, false, captured);
  if (!areJoined)
    walkByKeys(backward, false, hasValue);
  for (const auto& [sum, form] : tables)
    backward.walkByTable(sum, form);
}

} // namespace samebits::passes
