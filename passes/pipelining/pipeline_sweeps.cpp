// Turns each sweep into a loop whose tiles arrive ahead of their use.

#include "ir/module.h"
#include "passes/passes.h"
#include "passes/pipelining/step.h"
#include "passes/target_of.h"

namespace samebits::passes {

LogicalResult pipelineSweeps(ModuleOp module) {
  const Target* target = targetOf(module);
  if (!target)
    return failure();
  for (tile::KernelOp kernel : module.getOps<tile::KernelOp>()) {
    SmallVector<tile::SweepOp> sweeps;
    kernel.walk([&](tile::SweepOp sweep) { sweeps.push_back(sweep); });
    if (target->copiesAsynchronously && sweeps.size() > 1)
      return sweeps[1].emitOpError("is its kernel's second, and a producer serves one");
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
