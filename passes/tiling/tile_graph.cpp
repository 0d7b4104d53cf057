// Replaces a graph by a plan of kernels at tile level.

#include "passes/passes.h"
#include "passes/target_of.h"
#include "passes/tiling/nodes.h"

#include <llvm/ADT/TypeSwitch.h>

namespace samebits::passes {

static void tileOutput(PlanBuilder& plan, attn::OutputOp op) {
  const View view = plan.viewOf(op.getTensor());
  auto host = view.address.value().getDefiningOp<tile::HostOp>();
  // Equal nodes have been merged, so one result may be several outputs.
  if (!host || host.getId() != op.getId() || host.getGradient() != op.getGradient())
    plan.copy(plan.emit.boolean(true), view,
              plan.callersTensor(op.getTensor().getType(), static_cast<int>(op.getId()), op.getGradient()));
}

LogicalResult tileGraph(ModuleOp module) {
  const Target* target = targetOf(module);
  if (!target)
    return failure();
  for (attn::GraphOp graph : llvm::make_early_inc_range(module.getOps<attn::GraphOp>())) {
    mlir::OpBuilder builder(graph);
    auto planOp = tile::PlanOp::create(builder, graph.getLoc());
    planOp.getSteps().emplaceBlock();
    PlanBuilder plan(planOp, *target);
    for (Operation& node : *graph.getBody()) {
      plan.emit.setLoc(node.getLoc());
      llvm::TypeSwitch<Operation*>(&node)
          .Case([&](attn::InputOp op) {
            if (!op.getHost())
              plan.bind(op, plan.callersTensor(op.getType(), static_cast<int>(op.getId()), op.getGradient()));
          })
          .Case([&](attn::OutputOp op) { tileOutput(plan, op); })
          .Case([&](attn::BackwardOp) { plan.startBackward(); })
          .Case<attn::AttentionOp, attn::CheckBoundsOp, attn::RowTermsOp, attn::AttentionGradOp,
                attn::MatmulOp, attn::MapOp, attn::ViewOp, attn::ReduceOp, attn::ScatterOp>(
              [&](auto op) { tileNode(plan, op); });
    }
    graph.erase();
  }
  return success();
}

} // namespace samebits::passes
