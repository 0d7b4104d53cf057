#include "passes/pipelining/role.h"

namespace samebits::passes {

void Role::build(Block& code, tile::KernelOp kernel) {
  mapping.map(code.getArguments(), kernel.getBody()->getArguments());
  begin();
  copyBlock(code, {emit.i32(0), emit.i32(0)});
  end();
}

Values Role::copiesOf(ValueRange values) const {
  return llvm::map_to_vector(values, [&](Value value) { return mapping.lookup(value); });
}

Values Role::ownOf(ValueRange values) const {
  return llvm::filter_to_vector(values, [&](Value value) { return carries(value.getType()); });
}

Values Role::carried(ValueRange values, const Uses& uses) const {
  Values copies = copiesOf(ownOf(values));
  copies.append({uses.streamed, uses.resident});
  return copies;
}

Role::Uses Role::receive(ValueRange originals, ValueRange copies) {
  mapping.map(ownOf(originals), copies.drop_back(2));
  return {emit.wrap(copies.drop_back().back()), channels.reloads() ? emit.wrap(copies.back()) : emit.i32(0)};
}

Values Role::copyBlock(Block& block, Uses uses) {
  for (Operation& op : block) {
    emit.setLoc(op.getLoc());
    if (isa<scf::YieldOp>(op))
      return carried(op.getOperands(), uses);
    if (auto condition = dyn_cast<scf::ConditionOp>(op)) {
      Values next = carried(condition.getArgs(), uses);
      next.insert(next.begin(), mapping.lookup(condition.getCondition()));
      return next;
    }
    if (&op == sweep) {
      copySweep(uses);
      uses.streamed = uses.streamed + stepCount();
    } else if (auto stage = dyn_cast<tile::StageOp>(op)) {
      acquire(stage, uses.resident);
    } else if (auto drawn = dyn_cast<tile::DrawOp>(op)) {
      draw(drawn);
      mapping.map(drawn.getFound(), channels.mailbox->receive(scalarFor(drawn.getUse())));
    } else if (!op.isAncestor(sweep)) {
      copy(op);
    } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
      uses = copyBranch(branch, uses);
    } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
      uses = copyLoop(loop, uses);
    } else {
      uses = copyLoop(cast<scf::WhileOp>(op), uses);
    }
    if (op.isAncestor(sweep) && &block == channels.home && channels.reloads()) {
      leaveResident(uses.resident);
      uses.resident = uses.resident + 1;
    }
  }
  return {};
}

Role::Uses Role::copyBranch(scf::IfOp branch, const Uses& uses) {
  auto types = llvm::map_to_vector(ownOf(branch.getResults()), std::mem_fn(&Value::getType));
  types.append(2, emit.getI32Type());
  auto result = scf::IfOp::create(emit, types, mapping.lookup(branch.getCondition()), false, false);
  for (auto [from, to] : llvm::zip_equal(branch->getRegions(), result->getRegions()))
    emit.fill(to, {}, [&, arm = &from](Block&) {
      scf::YieldOp::create(emit, arm->empty() ? carried({}, uses) : copyBlock(arm->front(), uses));
    });
  return receive(branch.getResults(), result.getResults());
}

Role::Uses Role::copyLoop(scf::ForOp loop, const Uses& uses) {
  const Values results =
      emit.loop(scalarFor(loop.getLowerBound()), scalarFor(loop.getUpperBound()), scalarFor(loop.getStep()),
                carried(loop.getInitArgs(), uses), [&](Scalar counter, ValueRange soFar) {
                  mapping.map(loop.getInductionVar(), counter.value());
                  return copyBlock(*loop.getBody(), receive(loop.getRegionIterArgs(), soFar));
                });
  return receive(loop.getResults(), results);
}

Role::Uses Role::copyLoop(scf::WhileOp loop, const Uses& uses) {
  return receive(loop.getResults(), emit.repeat(carried(loop.getInits(), uses), [&](ValueRange soFar) {
    return copyBlock(*loop.getBeforeBody(), receive(loop.getBeforeArguments(), soFar));
  }));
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
