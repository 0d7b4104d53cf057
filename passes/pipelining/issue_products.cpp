#include "ir/wave.h"
#include "passes/kernel/panels.h"
#include "passes/pipelining/step.h"

namespace samebits::passes {

static tile::SharedType panelsFor(tile::RegistersType type) {
  return inPanels(
      tile::SharedType::get(type.getContext(), type.getRows(), type.getColumns(), type.getElementType(), {}));
}

/// ptxas 13.0 may give other values the registers of an operand that stays for a whole loop. So each group
/// writes its rows to shared memory, ahead of the rings.
static void shareInstead(Value operand, tile::SweepOp sweep) {
  auto kernel = sweep->getParentOfType<tile::KernelOp>();
  // As late as may be, since no load moves up past the barriers.
  Emitter emit(operand.getParentBlock()->findAncestorOpInBlock(*sweep));
  const tile::SharedType type = panelsFor(tile::typeOf(operand));
  const Value buffer = tile::BufferOp::create(emit, type, emit.i32(kernel.getSharedBytes()).value());
  kernel.setSharedBytes(kernel.getSharedBytes() + footprintOf(type));
  operand.replaceUsesWithIf(buffer, [](mlir::OpOperand& use) { return isa<tile::IssueOp>(use.getOwner()); });
  wave::MeetGroupOp::create(emit); // A product of the item before may still be reading.
  tile::CommitOp::create(emit, operand, buffer);
  wave::ShowCopiesOp::create(emit);
  wave::MeetGroupOp::create(emit);
}

/// The producer then fetches it: ahead of time, and into no register.
static void stageInstead(tile::LoadOp load) {
  Emitter emit(load);
  const tile::RegistersType type = load.getType();
  auto stage =
      tile::StageOp::create(emit, panelsFor(type), emit.i64(0).value(), emit.i32(0).value(),
                            emit.i32(type.getRows()).value(), load.getColumns(), load.getMapped(), nullptr);
  stage.getLocate().takeBody(load.getLocate());
  load->replaceAllUsesWith(stage);
  load.erase();
}

void issueProducts(tile::SweepOp sweep) {
  Block& body = *sweep.getBody();
  Block* home = nullptr; // Resident tiles are counted together, so all must be staged in one block.
  for (tile::MatmulOp product : llvm::make_early_inc_range(body.getOps<tile::MatmulOp>())) {
    if (product.getRhs().getType().getElementType().isF32() || product.getByWave())
      continue;
    Emitter emit(product);
    auto issued = tile::IssueOp::create(emit, product.getLhs(), product.getRhs(), product.getAccumulator(),
                                        product.getFirstColumn(), product.getByRows(), /*lhs_by_rows=*/false,
                                        product.getFirstDepth());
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
  for (tile::IssueOp product : body.getOps<tile::IssueOp>())
    if (Value lhs = product.getLhs();
        isa<tile::RegistersType>(lhs.getType()) && lhs.getParentBlock() != &body)
      shareInstead(lhs, sweep);
}

} // namespace samebits::passes
