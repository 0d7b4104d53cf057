// Turns each sweep into a loop whose tiles arrive ahead of their use.

#include "ir/module.h"
#include "passes/kernel/layouts.h"
#include "passes/passes.h"
#include "passes/pipelining/step.h"
#include "passes/target_of.h"

namespace samebits::passes {

/// What `op` takes at the start of shared memory, ahead of the rings.
static int leadingBytesOf(const Target& target, Operation* op) {
  if (auto spill = dyn_cast<tile::SpillOp>(op))
    return bytesOf(spill.getTile().getType());
  int rowBytes = 0;
  if (isa<tile::BroadcastOp>(op))
    for (const Value input : op->getOperands())
      rowBytes += bytesOf(tile::typeOf(input)) / tile::typeOf(input).getRows();
  return rowBytes * target.wavesPerProduct * target.rowsPerWave;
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
    kernel.walk([&](Operation* op) {
      kernel.setSharedBytes(std::max<uint32_t>(kernel.getSharedBytes(), leadingBytesOf(*target, op)));
    });
    for (const tile::SweepOp sweep : sweeps) {
      if (target->multipliesAsynchronously)
        issueProducts(sweep);
      if (failed((target->copiesAsynchronously ? specialiseWaves : fetchAhead)(*target, kernel, Step(sweep))))
        return failure();
    }
  }
  eraseDeadOps(module);
  return success();
}

} // namespace samebits::passes
