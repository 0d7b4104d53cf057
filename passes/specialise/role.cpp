#include "passes/specialise/role.h"

namespace samebits::passes {

void Role::build(Block& code, tile::KernelOp kernel) {
  mapping.map(code.getArguments(), kernel.getBody()->getArguments());
  begin();
  copyBlock(code, emit.i32(0));
  end();
}

Values Role::copiesOf(ValueRange values) const {
  return llvm::map_to_vector(values, [&](Value value) { return mapping.lookup(value); });
}

Values Role::carried(ValueRange values, Scalar steps) const {
  Values copies = carriesValues() ? copiesOf(values) : Values();
  copies.push_back(steps);
  return copies;
}

Scalar Role::receive(ValueRange originals, ValueRange copies) {
  mapping.map(originals, copies.drop_back());
  return emit.wrap(copies.back());
}

Values Role::copyBlock(Block& block, Scalar steps) {
  for (Operation& op : block) {
    emit.setLoc(op.getLoc());
    if (isa<scf::YieldOp>(op))
      return carried(op.getOperands(), steps);
    if (&op == sweep) {
      copySweep(steps);
      steps = steps + stepCount();
    } else if (auto stage = dyn_cast<tile::StageOp>(op)) {
      acquire(*rings.find(stage), emit.i32(0));
    } else if (!op.isAncestor(sweep)) {
      copy(op);
    } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
      steps = copyBranch(branch, steps);
    } else {
      steps = copyLoop(cast<scf::ForOp>(op), steps);
    }
  }
  return {steps};
}

Scalar Role::copyBranch(scf::IfOp branch, Scalar steps) {
  SmallVector<Type> types;
  if (carriesValues())
    llvm::append_range(types, branch.getResultTypes());
  types.push_back(steps.type());
  auto result = scf::IfOp::create(emit, types, mapping.lookup(branch.getCondition()), false, false);
  for (auto [from, to] : llvm::zip_equal(branch->getRegions(), result->getRegions()))
    emit.fill(to, {}, [&, arm = &from](Block&) {
      scf::YieldOp::create(emit, arm->empty() ? Values{steps} : copyBlock(arm->front(), steps));
    });
  return receive(branch.getResults(), result.getResults());
}

Scalar Role::copyLoop(scf::ForOp loop, Scalar steps) {
  const Values results =
      emit.loop(scalarFor(loop.getLowerBound()), scalarFor(loop.getUpperBound()), scalarFor(loop.getStep()),
                carried(loop.getInitArgs(), steps), [&](Scalar counter, ValueRange soFar) {
                  mapping.map(loop.getInductionVar(), counter.value());
                  return copyBlock(*loop.getBody(), receive(loop.getRegionIterArgs(), soFar));
                });
  return receive(loop.getResults(), results);
}

Scalar Role::stepCount() const {
  return emit.emit<math::CtPopOp>(scalarFor(tile::SweepOp(sweep).getBits()).i32());
}

Values Role::forEachStep(Scalar steps, ValueRange inits, function_ref<Values(Scalar, ValueRange)> step) {
  Values all(inits);
  all.push_back(scalarFor(sweep.getBits()).i32());
  all = emit.loop(steps, steps + stepCount(), 1, all, [&](Scalar use, ValueRange soFar) {
    const Scalar bits = emit.wrap(soFar.back());
    mapping.map(sweep.getBody()->getArgument(0), emit.emit<math::CountTrailingZerosOp>(bits).value());
    Values next = step(use, soFar.drop_back());
    next.push_back(bits & (bits - 1));
    return next;
  });
  all.pop_back();
  return all;
}

} // namespace samebits::passes
