// Maps and scatters, with a thread for each point or a few; and views, which need none.

#include "passes/tiling/nodes.h"
#include "passes/tiling/prologue.h"
#include "passes/tiling/scattered_sum.h"

namespace samebits::passes {

void tileNode(PlanBuilder& plan, attn::ViewOp op) {
  const View source = plan.viewOf(op.getSource());
  if (!op.getInverse()) {
    plan.bind(op.getOut(), source.reindexed(op.getSteps(), plan.shapeOf(op.getType().getDims())));
  } else if (!plan.isDefined(op.getOut())) { // Equal nodes were merged, and the source lives elsewhere.
    plan.copy(plan.emit.boolean(true), source,
              plan.define(op.getOut()).reindexed(op.getSteps(), source.shape));
  }
}

/// A thread with one element of a small map spends most of its time on its indices, and waits for one load.
static int elementsPerThread(attn::MapOp op, const View& out) {
  constexpr int count = 4;
  const bool isLong = out.rank() > 0 && out.shape.back().constant().value_or(INT64_MAX) >= 16 * count;
  return isLong && op.getElement().front().getOperations().size() <= 128 ? count : 1;
}

void tileNode(PlanBuilder& plan, attn::MapOp op) {
  if (plan.isDefined(op.getOut())) // In an earlier node's kernel.
    return;
  if (Prologue::takes(plan.target, op))
    return plan.bind(op, Prologue::standIn(plan, op));
  const View out = plan.define(op.getOut());
  const int count = elementsPerThread(op, out);
  Scalars domain = out.shape;
  if (count > 1)
    domain.back() = ceilDiv(domain.back(), count);
  plan.forEachPoint("map", domain, [&](ArrayRef<Scalar> first) {
    // All loads come before any store, so that they are in flight together.
    Scalars results;
    Scalars point(first);
    for (int i = 0; i < count; ++i) {
      if (i > 0)
        point.back() = minOf(first.back() + i * domain.back(), out.shape.back() - 1);
      results.push_back(plan.evaluateAt(op.getElement(), point)[0]);
    }
    out.write(first, results.front());
    for (int i = 1; i < count; ++i) {
      point.back() = first.back() + i * domain.back();
      plan.emit.when(point.back() < out.shape.back(), [&] { out.write(point, results[i]); });
    }
  });
}

void tileNode(PlanBuilder& plan, attn::ScatterOp op) {
  const ScatteredSum sum(plan, plan.define(op.getOut()), op.getOrder());
  for (int pass = 0; pass < ScatteredSum::passesFor(op.getOrder()); ++pass)
    plan.forEachPoint("scatter", plan.shapeOf(op.getDomain()), [&](ArrayRef<Scalar> point) {
      plan.evaluateAt(op.getTerms(), point,
                      [&](Operation* leaf, ValueRange operands) -> std::optional<Values> {
                        if (!isa<attn::AccumulateOp>(leaf))
                          return std::nullopt;
                        const Scalars x = plan.emit.wrap(operands);
                        sum.add(pass, ArrayRef(x).drop_front(2), x[0], x[1]);
                        return Values();
                      });
    });
  sum.finish();
}

} // namespace samebits::passes
