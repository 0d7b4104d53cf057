// Maps and scatters, with one thread for each point; and views, which need none.

#include "passes/tiling/nodes.h"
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

void tileNode(PlanBuilder& plan, attn::MapOp op) {
  if (plan.isDefined(op.getOut())) // As an epilogue.
    return;
  const View out = plan.define(op.getOut());
  plan.forEachPoint("map", out.shape, [&](ArrayRef<Scalar> point) {
    out.write(point, plan.evaluateAt(op.getElement(), point)[0]);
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
