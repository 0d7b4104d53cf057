// In the layout of the matrix instruction each lane has a row of its own, so one instruction would take a
// few bytes from each of 32 cache lines. Outside a sweep shared memory is free, and rows can pass through it.

#include "ir/module.h"
#include "ir/wave.h"
#include "passes/kernel/layouts.h"
#include "passes/passes.h"
#include "passes/target_of.h"

namespace samebits::passes {
namespace {

/// Has every wave finish a sweep that comes before `op`, if only in a loop's previous round, whose buffers it
/// will overwrite.
void awaitSweep(tile::SweepOp sweep, Operation* op) {
  Operation* around = sweep;
  while (!around->getBlock()->findAncestorOpInBlock(*op))
    around = around->getParentOp();
  const bool comesAround = around->getParentOfType<scf::ForOp>();
  if ((!comesAround && !around->isBeforeInBlock(around->getBlock()->findAncestorOpInBlock(*op))) ||
      isa<wave::BarrierOp>(around->getNextNode()))
    return;
  mlir::OpBuilder builder(around->getNextNode());
  wave::BarrierOp::create(builder, op->getLoc());
}

template <typename Op> void coalesce(tile::KernelOp kernel, ArrayRef<tile::SweepOp> sweeps) {
  kernel.walk([&](Op op) {
    const tile::RegistersType type = op.getTile().getType();
    const bool isInRuns = op.getBody()->getTerminator()->getNumOperands() > 2;
    if (isInRuns || type.getColumns() * tile::bytesOf(type.getElementType()) < lineBytes ||
        op->template getParentOfType<tile::SweepOp>())
      return;
    op.setByLines(true);
    kernel.setSharedBytes(std::max<uint32_t>(kernel.getSharedBytes(), type.getRows() * lineBytes));
    for (const tile::SweepOp sweep : sweeps)
      awaitSweep(sweep, op);
  });
}

} // namespace

LogicalResult coalesceRows(ModuleOp module) {
  const Target* target = targetOf(module);
  if (!target)
    return failure();
  for (tile::KernelOp kernel : module.getOps<tile::KernelOp>()) {
    // Asynchronous copies move whole lines already, and waves that share rows have few.
    if (target->copiesAsynchronously || anyIn(kernel, llvm::IsaPred<tile::ShareOp>))
      continue;
    SmallVector<tile::SweepOp> sweeps;
    kernel.walk([&](tile::SweepOp sweep) { sweeps.push_back(sweep); });
    coalesce<tile::LoadOp>(kernel, sweeps);
    coalesce<tile::StoreOp>(kernel, sweeps);
  }
  return success();
}

} // namespace samebits::passes
