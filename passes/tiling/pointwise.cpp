// Maps and scatters: one thread for each point.

#include "passes/tiling/nodes.h"
#include "passes/tiling/scattered_sum.h"

namespace samebits {

static std::optional<Values> indexAt(Operation* op, ArrayRef<Scalar> point) {
  if (auto index = dyn_cast<attn::IndexOp>(op))
    return Values{point[index.getAxis()]};
  return std::nullopt;
}

void tileNode(PlanBuilder& plan, attn::MapOp op) {
  const View out = plan.define(op.getOut());
  plan.forEachPoint("map", out.shape, [&](ArrayRef<Scalar> point) {
    out.write(point, plan.evaluate(op.getElement(),
                                   [&](Operation* leaf, ValueRange) { return indexAt(leaf, point); })[0]);
  });
}

void tileNode(PlanBuilder& plan, attn::ScatterOp op) {
  const ScatteredSum sum(plan, plan.define(op.getOut()), op.getOrder());
  for (int pass = 0; pass < ScatteredSum::passesFor(op.getOrder()); ++pass)
    plan.forEachPoint("scatter", plan.shapeOf(op.getDomain()), [&](ArrayRef<Scalar> point) {
      plan.evaluate(op.getTerms(), [&](Operation* leaf, ValueRange operands) -> std::optional<Values> {
        if (!isa<attn::AccumulateOp>(leaf))
          return indexAt(leaf, point);
        const Scalars x = plan.emit.wrap(operands);
        sum.add(pass, ArrayRef(x).drop_front(2), x[0], x[1]);
        return Values();
      });
    });
  sum.finish();
}

} // namespace samebits
