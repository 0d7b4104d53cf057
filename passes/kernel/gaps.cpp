#include "passes/kernel/gaps.h"

#include "ir/module.h"
#include "ir/wave.h"
#include "passes/kernel/work_ahead.h"

#include <mlir/Analysis/SliceAnalysis.h>

namespace samebits::passes {
namespace {

/// A barrier waits for the loads before it, so it follows them by this many matrix instructions, and has
/// this many behind it to cover the loads that come after it.
constexpr int barrierLead = 3;
/// The matrix instructions between a load and its use.
constexpr int loadDistance = 2 * barrierLead;
/// More would fill the queue of shared memory, and stall the wave.
constexpr int loadsPerGap = 2;
/// The gaps from one refill to the next, which take the arithmetic of its address.
constexpr int refillSpacing = 3;

bool feedsProduct(Operation* op) {
  return llvm::any_of(op->getUsers(), [](Operation* user) {
    return isa<wave::MatrixOp>(user) ||
           (isa<wave::ExtractOp, wave::PackOp, arith::BitcastOp>(user) && feedsProduct(user));
  });
}

bool reads(Operation* branch, Operation* product) {
  llvm::SetVector<Operation*> slice;
  mlir::getForwardSlice(product, &slice);
  return llvm::any_of(slice, [&](Operation* op) { return branch->isAncestor(op); });
}

/// The ops of its block that `branch` is computed from, as far back as the matrix instructions.
llvm::SetVector<Operation*> sourcesOf(scf::IfOp branch) {
  llvm::SetVector<Operation*> sources;
  auto addOperandsOf = [&](Operation* user) {
    for (const Value operand : user->getOperands())
      if (Operation* source = operand.getDefiningOp(); source && source->getBlock() == branch->getBlock())
        sources.insert(source);
  };
  branch.walk(addOperandsOf);
  for (size_t next = 0; next < sources.size(); ++next)
    if (!isa<wave::MatrixOp>(sources[next]))
      sources[next]->walk(addOperandsOf);
  return sources;
}

/// A branch that reads none of the latest products goes before them, with its loads, so that they hide the
/// work which follows it. Returns the gaps of those ops.
DenseMap<Operation*, int> findEarlyGaps(const IssueCosts& costs, scf::ForOp loop) {
  DenseMap<Operation*, int> gapAfter;
  DenseMap<Operation*, int> early;
  int gap = 0;
  for (Operation& op : *loop.getBody()) {
    if (isa<wave::MatrixOp>(op))
      gapAfter[&op] = ++gap;
    auto branch = dyn_cast<scf::IfOp>(op);
    if (!branch)
      continue;
    const llvm::SetVector<Operation*> sources = sourcesOf(branch);
    int ready = 0;
    int ticks = 0;
    for (Operation* source : sources) {
      ready = std::max(ready, gapAfter.lookup(source));
      ticks += isa<wave::Exp2Op>(source)
                   ? costs.transcendentalTicks
                   : isa<math::FmaOp, arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::SelectOp>(source);
    }
    const int wish = ready + resultLatency + ticks / costs.gapTicks;
    // A load from global memory is dealt no earlier than it stands.
    if (ready == 0 || wish >= gap - 1 ||
        llvm::any_of(sources, llvm::IsaPred<wave::LoadOp, wave::WindowLoadOp>))
      continue;
    early[branch] = wish;
    for (Operation* load : llvm::make_filter_range(sources, isSharedLoad))
      early.try_emplace(load, ready + loadDistance);
  }
  return early;
}

/// The ops between two barriers, each with the gap that it would like.
class Phase {
public:
  explicit Phase(int start) : start(start) {}

  void addLoad(Operation* op, int gap) { loads.push_back({op, gap}); }
  void addRefill(Operation* op, int gap) {
    (isa<wave::SharedStoreOp>(op) ? stores : fetches).push_back({op, gap});
  }

  /// Gives each op its gap, and returns the first in which a barrier would not have to wait for them.
  int deal(int end, DenseMap<Operation*, int>& gapOf) const {
    int quiet = start;
    DenseMap<int, int> crowd;
    for (auto [op, gap] : llvm::reverse(loads)) {
      for (gap = std::max(gap, start); gap > start && crowd[gap] >= loadsPerGap;)
        --gap;
      ++crowd[gapOf[op] = gap];
      quiet = std::max(quiet, std::min(gap + barrierLead, end));
    }
    // Stores come first, since the barrier waits for them. It does not wait for fetches.
    int previous = start;
    for (auto [wishes, deadline] :
         {std::pair(&stores, end - 2 * barrierLead), std::pair(&fetches, end - barrierLead)})
      for (auto [index, wish] : llvm::enumerate(*wishes)) {
        const int from = std::max(previous, wish.gap);
        const int room =
            std::max(deadline - from, 0) /
            static_cast<int>(wishes->size() - index + (wishes == &stores ? fetches.size() / 2 : 0));
        gapOf[wish.op] = previous = from + std::min(room, refillSpacing);
      }
    return std::max(quiet, previous);
  }

private:
  struct Wish {
    Operation* op;
    int gap;
  };

  int start;
  SmallVector<Wish> loads;
  SmallVector<Wish> stores;
  SmallVector<Wish> fetches;
};

} // namespace

bool isSharedLoad(Operation* op) {
  return isa<wave::SharedLoadOp, wave::SharedLoadTransposedOp>(op);
}

bool isArithmetic(Operation* op) {
  return op->getNumRegions() == 0 && !isa<wave::MatrixOp>(op) && mlir::isMemoryEffectFree(op);
}

Gaps::Gaps(const IssueCosts& costs, scf::ForOp original) {
  DenseMap<Operation*, int> earlyBy;
  loop = rotateFirstLoads(readPagesAhead(original), loadDistance, earlyBy);
  eraseDeadOps(loop);

  DenseMap<Operation*, int> gapOf;
  const DenseMap<Operation*, int> early = findEarlyGaps(costs, loop);
  Phase phase(0);
  int lastFixed = 0;
  // The loads of a staggered step's vector work keep their places. Any sooner, they would hold up its
  // products.
  bool isStaggeredWork = false;
  for (Operation& op : loop.getBody()->without_terminator()) {
    const int gap = static_cast<int>(products.size());
    if (auto priority = dyn_cast<wave::PriorityOp>(op))
      isStaggeredWork = priority.getLevel() == 0;
    if (isa<wave::MatrixOp>(op)) {
      products.push_back(&op);
    } else if (isSharedLoad(&op) && (feedsProduct(&op) || !isStaggeredWork)) {
      // What vector work reads is wanted a whole product early, so that the work can hide behind that
      // product.
      const bool isOperand = feedsProduct(&op);
      phase.addLoad(&op, early.lookup_or(&op, gap) -
                             earlyBy.lookup_or(&op, isOperand ? loadDistance : 2 * loadDistance));
    } else if (isa<wave::SharedStoreOp, wave::WindowLoadOp, wave::LoadOp>(op) && !feedsProduct(&op)) {
      phase.addRefill(&op, gap);
    } else if (isa<wave::BarrierOp>(op)) {
      gapOf[&op] = lastFixed = std::max({gap - barrierLead, lastFixed, phase.deal(gap, gapOf)});
      phase = Phase(lastFixed);
    } else if (!isArithmetic(&op)) {
      // A product that ends after a branch covers the branch, and its result need not be copied across.
      const bool goesEarly = isa<scf::IfOp>(op) && gap > 0 && !reads(&op, products.back());
      gapOf[&op] = lastFixed = std::max(early.lookup_or(&op, gap - goesEarly), lastFixed);
    }
  }
  phase.deal(static_cast<int>(products.size()), gapOf);

  events.resize(products.size() + 1);
  for (Operation& op : *loop.getBody())
    if (gapOf.contains(&op))
      events[gapOf[&op]].push_back(&op);
}

} // namespace samebits::passes
