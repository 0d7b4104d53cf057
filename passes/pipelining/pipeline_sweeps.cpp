// Turns each sweep into a loop whose tiles arrive ahead of their use.

#include "ir/module.h"
#include "passes/kernel/layouts.h"
#include "passes/passes.h"
#include "passes/pipelining/step.h"
#include "passes/target_of.h"

namespace samebits::passes {

/// The toolchain moves no load past a wait or into a branch, so a column would hold its registers for long.
static void readColumnsLate(tile::SweepOp sweep) {
  for (tile::ColumnOp column : llvm::to_vector(sweep.getOps<tile::ColumnOp>())) {
    for (mlir::OpOperand& use : llvm::make_early_inc_range(column->getUses()))
      use.set(mlir::OpBuilder(use.getOwner()).clone(*column)->getResult(0));
    column.erase();
  }
}

static void placeBroadcasts(const Target& target, tile::KernelOp kernel) {
  kernel.walk([&](tile::BroadcastOp broadcast) {
    uint32_t end = 0;
    for (const Value input : broadcast.getInputs())
      end += broadcastBytesOf(target, tile::typeOf(input));
    kernel.setSharedBytes(std::max(kernel.getSharedBytes(), end));
  });
}

/// A spill lasts through a sweep, so it follows all that the kernel has in shared memory so far.
static void placeSpills(tile::KernelOp kernel) {
  const uint32_t offset = kernel.getSharedBytes();
  kernel.walk([&](tile::SpillOp spill) {
    spill.setOffset(offset);
    kernel.setSharedBytes(std::max(kernel.getSharedBytes(), offset + bytesOf(spill.getTile().getType())));
  });
  kernel.walk([&](tile::ReloadOp reload) { reload.setOffset(offset); });
}

LogicalResult pipelineSweeps(ModuleOp module) {
  const Target* target = targetOf(module);
  if (!target)
    return failure();
  for (tile::KernelOp kernel : module.getOps<tile::KernelOp>()) {
    SmallVector<tile::SweepOp> sweeps;
    kernel.walk([&](tile::SweepOp sweep) { sweeps.push_back(sweep); });
    if (target->copiesAsynchronously && sweeps.size() > 1)
      return sweeps[1].emitOpError("is its kernel's second, and a producer serves one");
    placeBroadcasts(*target, kernel);
    // A producer's rings grow into all the room that is left. Other rings start at byte 0.
    if (target->copiesAsynchronously)
      placeSpills(kernel);
    for (const tile::SweepOp sweep : sweeps) {
      if (target->multipliesAsynchronously)
        issueProducts(sweep);
      readColumnsLate(sweep);
      if (failed((target->copiesAsynchronously ? specialiseWaves : fetchAhead)(*target, kernel, Step(sweep))))
        return failure();
    }
    if (!target->copiesAsynchronously)
      placeSpills(kernel);
  }
  eraseDeadOps(module);
  return success();
}

} // namespace samebits::passes
