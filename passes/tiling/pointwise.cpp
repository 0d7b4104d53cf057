// Maps, sums and scatters, with one thread for each point; and views, which need none.

#include "passes/tiling/nodes.h"
#include "passes/tiling/scattered_sum.h"

namespace samebits::passes {

static std::optional<Values> indexAt(Operation* op, ArrayRef<Scalar> point) {
  if (auto index = dyn_cast<attn::IndexOp>(op))
    return Values{point[index.getAxis()]};
  return std::nullopt;
}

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
    out.write(point, plan.evaluate(op.getElement(),
                                   [&](Operation* leaf, ValueRange) { return indexAt(leaf, point); })[0]);
  });
}

void tileNode(PlanBuilder& plan, attn::SumOp op) {
  Emitter& emit = plan.emit;
  const View out = plan.define(op.getOut());
  const Scalar length = plan.extentOf(op.getDomain().back());
  plan.forEachPoint("sum", out.shape, [&](ArrayRef<Scalar> point) {
    // Unlike +0, -0 leaves every first term as it is.
    const Values total =
        emit.loop(0, length, 1, emit.f32(-0.0).value(), [&](Scalar counter, ValueRange soFar) {
          Scalars indices(point);
          indices.push_back(counter);
          const Scalar term = plan.evaluate(
              op.getTerm(), [&](Operation* leaf, ValueRange) { return indexAt(leaf, indices); })[0];
          return Values{emit.wrap(soFar[0]) + term};
        });
    out.write(point, emit.wrap(total[0]));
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

} // namespace samebits::passes
