// Places each allocation. One that both directions use goes to the saved block; the others share slots of
// their direction's workspace, with those that are not alive at the same time.

#include "ir/emitter.h"
#include "ir/tile.h"
#include "passes/passes.h"

#include <mlir/Analysis/SliceAnalysis.h>
#include <mlir/Analysis/TopologicalSortUtils.h>

namespace samebits::passes {
namespace {

constexpr int alignment = 256;

struct Slot {
  SmallVector<tile::AllocateOp> tenants;
  Operation* lastUse = nullptr;
};

SmallVector<tile::LaunchOp> launchesUsing(tile::AllocateOp allocation) {
  llvm::SetVector<Operation*> slice;
  mlir::getForwardSlice(allocation.getOperation(), &slice);
  SmallVector<tile::LaunchOp> launches;
  for (Operation* op : slice)
    if (auto launch = dyn_cast<tile::LaunchOp>(op))
      launches.push_back(launch);
  llvm::sort(launches, [](Operation* a, Operation* b) { return a->isBeforeInBlock(b); });
  return launches;
}

/// Lays the slots out one after another, and returns the bytes that they take.
Scalar place(Emitter& emit, ArrayRef<Slot> slots, tile::HostValue block) {
  const Scalar base = emit.emit<tile::HostOp>(block, 0U, 0U, false);
  Scalar end = emit.i64(0);
  for (const Slot& slot : slots) {
    const Scalar address = base + end;
    Scalar bytes = emit.i64(0);
    for (tile::AllocateOp tenant : slot.tenants) {
      bytes = maxOf(bytes, emit.wrap(tenant.getBytes()));
      tenant.replaceAllUsesWith(address.value());
      tenant.erase();
    }
    end = end + roundUp(bytes, alignment);
  }
  return end;
}

void planMemory(tile::PlanOp plan) {
  SmallVector<Slot> saved;
  std::array<SmallVector<Slot>, 2> workspaces;
  for (tile::AllocateOp allocation : plan.getOps<tile::AllocateOp>()) {
    SmallVector<tile::LaunchOp> launches = launchesUsing(allocation);
    if (launches.empty())
      continue;
    if (launches.front().getBackward() != launches.back().getBackward()) {
      saved.push_back({{allocation}});
      continue;
    }
    SmallVector<Slot>& slots = workspaces[launches.front().getBackward()];
    Slot* slot = llvm::find_if(
        slots, [&](const Slot& each) { return each.lastUse->isBeforeInBlock(launches.front()); });
    if (slot == slots.end())
      slot = &slots.emplace_back();
    slot->tenants.push_back(allocation);
    slot->lastUse = launches.back();
  }

  Block& steps = *plan.getBody();
  Emitter emit(plan);
  emit.setInsertionPointToEnd(&steps);
  const Scalar savedBytes = place(emit, saved, tile::HostValue::Saved);
  for (const bool backward : {false, true})
    tile::FootprintOp::create(emit, place(emit, workspaces[backward], tile::HostValue::Workspace).value(),
                              savedBytes.value(), backward);

  // Addresses now depend on the sizes of later allocations. Values may be reordered, and launches not.
  const auto effects = llvm::filter_to_vector(llvm::make_pointer_range(steps),
                                              [](Operation* op) { return op->getNumResults() == 0; });
  for (Operation* op : effects)
    op->moveBefore(&steps, steps.end());
  mlir::sortTopologically(&steps, llvm::make_range(steps.begin(), effects.front()->getIterator()));
}

} // namespace

LogicalResult planMemory(ModuleOp module) {
  for (tile::PlanOp plan : module.getOps<tile::PlanOp>())
    planMemory(plan);
  return success();
}

} // namespace samebits::passes
