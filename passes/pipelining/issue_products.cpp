#include "passes/kernel/panels.h"
#include "passes/pipelining/step.h"

namespace samebits::passes {

/// The producer then fetches it: ahead of time, and into no register.
static void stageInstead(tile::LoadOp load) {
  Emitter emit(load);
  const tile::RegistersType type = load.getType();
  const auto shared =
      tile::SharedType::get(emit.getContext(), type.getRows(), type.getColumns(), type.getElementType(), {});
  auto stage =
      tile::StageOp::create(emit, inPanels(shared), emit.i64(0).value(), emit.i32(0).value(),
                            emit.i32(type.getRows()).value(), load.getColumns(), load.getMapped(), nullptr);
  stage.getLocate().takeBody(load.getLocate());
  load->replaceAllUsesWith(stage);
  load.erase();
}

void issueProducts(tile::SweepOp sweep) {
  Block& body = *sweep.getBody();
  Block* home = nullptr; // Resident tiles are counted together, so all must be staged in one block.
  for (tile::MatmulOp product : llvm::make_early_inc_range(body.getOps<tile::MatmulOp>())) {
    if (product.getRhs().getType().getElementType().isF32())
      continue;
    Emitter emit(product);
    auto issued = tile::IssueOp::create(emit, product.getLhs(), product.getRhs(), product.getAccumulator(),
                                        product.getByRows());
    product.replaceAllUsesWith(issued.getTile());
    product.erase();
    auto load = issued.getLhs().getDefiningOp<tile::LoadOp>();
    if (!load || !load->hasOneUse())
      continue;
    if (load->getBlock() != &body && !home)
      home = load->getBlock();
    if (load->getBlock() == &body || load->getBlock() == home)
      stageInstead(load);
  }
}

} // namespace samebits::passes
