// Orders the instructions of each loop of matrix instructions, and pins that order with fences.
//
// A wave issues in order, so the matrix unit stays busy only if each operand was requested several
// instructions earlier and other work is spread over the gaps. Left alone, the toolchain loads each operand
// just before its use. Only the order of independent ops changes, and so no bit does.

#include "ir/emitter.h"
#include "ir/tile.h"
#include "ir/wave.h"
#include "passes/passes.h"
#include "passes/target_of.h"

#include <mlir/Analysis/SliceAnalysis.h>
#include <mlir/IR/PatternMatch.h>

namespace samebits {
namespace {

/// A barrier waits for the loads before it, so it follows them by this many matrix instructions, and has
/// this many behind it to cover the loads that come after it.
constexpr int barrierLead = 2;
/// How far down the list of waiting arithmetic a gap may reach. Further would cost registers.
constexpr size_t fillWindow = 48;

bool isSharedLoad(Operation* op) {
  return isa<wave::SharedLoadOp, wave::SharedLoadTransposedOp>(op);
}

bool isRefill(Operation* op) {
  return isa<wave::SharedStoreOp, wave::WindowLoadOp, wave::LoadOp>(op);
}

bool isArithmetic(Operation* op) {
  return op->getNumRegions() == 0 && !isa<wave::MatrixOp>(op) && mlir::isMemoryEffectFree(op);
}

/// Makes the previous step issue the loads that the first matrix instructions of a step need. Returns the
/// new loop; `earlyBy` gets, for each moved load, how many matrix instructions of that step should follow it.
scf::ForOp rotateFirstLoads(scf::ForOp loop, int distance, DenseMap<Operation*, int>& earlyBy) {
  SmallVector<std::pair<Operation*, int>> loads;
  llvm::SetVector<Operation*> addressing;
  int products = 0;
  for (Operation& op : *loop.getBody()) {
    products += isa<wave::MatrixOp>(op);
    if (products == distance || isa<wave::BarrierOp, scf::IfOp>(op))
      break;
    if (!isSharedLoad(&op))
      continue;
    loads.emplace_back(&op, distance - products);
    mlir::BackwardSliceOptions options([&](Operation* each) { return each->getParentOp() == loop; });
    options.omitBlockArguments = true;
    options.inclusive = true;
    (void)mlir::getBackwardSlice(&op, &addressing, options);
  }

  // Buffers are picked by the step's number alone.
  auto loadFor = [&](Emitter& emit, Value step) {
    IRMapping mapping;
    mapping.map(loop.getInductionVar(), step);
    for (Operation* op : addressing)
      emit.clone(*op, mapping);
    return llvm::map_to_vector(loads,
                               [&](const auto& load) { return mapping.lookup(load.first->getResult(0)); });
  };
  Emitter emit(loop);
  const Values first = loadFor(emit, loop.getLowerBound());
  emit.setInsertionPoint(loop.getBody()->getTerminator());
  Values next = loadFor(emit, emit.wrap(loop.getInductionVar()) + emit.wrap(loop.getStep()));
  mlir::IRRewriter rewriter(loop);
  return cast<scf::ForOp>(*loop.replaceWithAdditionalYields(
      rewriter, first, false, [&](mlir::OpBuilder&, mlir::Location, ArrayRef<mlir::BlockArgument> carried) {
        for (auto [load, value, moved] : llvm::zip_equal(loads, carried, next)) {
          load.first->getResult(0).replaceAllUsesWith(value);
          earlyBy[moved.getDefiningOp()] = load.second;
        }
        return next;
      }));
}

class Interleaving {
public:
  Interleaving(const IssueCosts& costs, scf::ForOp original, bool isF32)
      : costs(costs), waitStates(isF32 ? costs.f32WaitStates : costs.waitStates),
        loop(rotateFirstLoads(original, costs.loadDistance, earlyBy)), body(*loop.getBody()), emit(loop) {
    eraseDeadOps(loop);
  }

  void run() {
    assignGaps();
    listArithmetic();
    emit.setInsertionPoint(body.getTerminator());
    for (auto [gap, events] : llvm::enumerate(gaps)) {
      spent = 0;
      llvm::for_each(events, [&](Operation* op) { placeEvent(op); });
      if (gap == products.size())
        break;
      placeOperandsOf(products[gap]);
      if (gap > 0)
        fillUntil([&] { return spent >= gapTicks; });
      wave::FenceOp::create(emit);
      place(products[gap]);
      wave::FenceOp::create(emit);
      ++productsPlaced;
      isUnsettled = true;
    }
    llvm::for_each(arithmetic, [&](Operation* op) { placeWithOperands(op); });
    emit.setInsertionPointAfter(loop);
    idleUntilSettled();
  }

private:
  /// Gap n comes before matrix instruction n.
  void assignGaps() {
    products = llvm::map_to_vector(body.getOps<wave::MatrixOp>(),
                                   [](wave::MatrixOp op) { return op.getOperation(); });
    gaps.resize(products.size() + 1);
    int gap = 0;
    int lastBarrier = 0;
    int barrierNotBefore = 0;
    SmallVector<std::pair<Operation*, int>> refills;
    auto put = [&](Operation* op, int where) { gaps[where].push_back(op); };
    // Refills go one to a gap, or closer together where a barrier would otherwise wait for them.
    auto putRefills = [&](int deadline) {
      int previous = lastBarrier - 1;
      for (auto [index, refill] : llvm::enumerate(refills)) {
        const int room = std::max(deadline - refill.second, 0);
        const int spread = refill.second + static_cast<int>(std::min(index, index * room / refills.size()));
        put(refill.first, previous = std::max({spread, previous, lastBarrier}));
      }
      refills.clear();
      return previous;
    };
    for (Operation& op : body.without_terminator()) {
      if (isa<wave::MatrixOp>(op)) {
        ++gap;
      } else if (isSharedLoad(&op)) {
        const int where = std::max(gap - earlyBy.lookup_or(&op, costs.loadDistance), lastBarrier);
        put(&op, where);
        barrierNotBefore = std::max(barrierNotBefore, std::min(where + barrierLead, gap));
      } else if (isRefill(&op)) {
        refills.emplace_back(&op, gap);
      } else if (isa<wave::BarrierOp>(op)) {
        lastBarrier = std::max({gap - barrierLead, barrierNotBefore, putRefills(gap - 2 * barrierLead)});
        put(&op, barrierNotBefore = lastBarrier);
      } else if (isa<wave::PriorityOp>(op) || !isArithmetic(&op)) {
        put(&op, barrierNotBefore = gap);
      }
    }
    putRefills(gap);
    // Beside a wave that is in its vector work, the gaps are mostly that wave's.
    for (wave::PriorityOp priority : body.getOps<wave::PriorityOp>())
      if (priority.getLevel() > 0)
        endOfVectorWork = priority->getPrevNode();
    gapTicks = endOfVectorWork ? costs.staggeredGapTicks : costs.gapTicks;
  }

  /// In the order in which it is needed.
  void listArithmetic() {
    llvm::DenseSet<Operation*> seen;
    auto listFor = [&](Operation* root) {
      forUnplacedOperands(root, seen, [&](Operation* op) {
        arithmetic.push_back(op);
        waitingTicks += ticksOf(op);
      });
    };
    for (auto [gap, events] : llvm::enumerate(gaps)) {
      llvm::for_each(events, listFor);
      listFor(gap < products.size() ? products[gap] : body.getTerminator());
    }
  }

  /// Visits, operands first, the arithmetic of the body that `root` needs and that is not in `done`.
  void forUnplacedOperands(Operation* root, llvm::DenseSet<Operation*>& done,
                           function_ref<void(Operation*)> visit) {
    SmallVector<std::pair<Operation*, bool>> stack;
    auto pushOperands = [&](Operation* user) {
      user->walk([&](Operation* nested) {
        for (const Value operand : llvm::reverse(nested->getOperands()))
          if (Operation* op = operand.getDefiningOp(); op && op->getBlock() == &body && isArithmetic(op))
            stack.emplace_back(op, false);
      });
    };
    for (pushOperands(root); !stack.empty();) {
      const auto [op, isExpanded] = stack.pop_back_val();
      if (isExpanded) {
        visit(op);
      } else if (done.insert(op).second) {
        stack.emplace_back(op, true);
        pushOperands(op);
      }
    }
  }

  int ticksOf(Operation* op) const {
    if (isa<arith::ConstantOp, arith::BitcastOp, arith::NegFOp, arith::TruncIOp, arith::ExtUIOp, wave::PackOp,
            wave::OpaqueOp, wave::ThreadOp, wave::ExtractOp>(op))
      return 0;
    if (isa<wave::Exp2Op, wave::Log2Op, wave::ReciprocalOp>(op))
      return costs.transcendentalTicks;
    return op->getNumResults() == 1 && op->getResult(0).getType().isInteger(64) ? 2 : 1;
  }

  void place(Operation* op) {
    op->moveBefore(body.getTerminator());
    placed.insert(op);
    productsBefore[op] = productsPlaced;
    spent += ticksOf(op);
    waitingTicks -= isArithmetic(op) ? ticksOf(op) : 0;
  }

  void placeOperandsOf(Operation* op) {
    forUnplacedOperands(op, placed, [&](Operation* operand) { place(operand); });
  }

  void placeWithOperands(Operation* op) {
    if (placed.contains(op))
      return;
    placeOperandsOf(op);
    place(op);
  }

  void placeEvent(Operation* op) {
    placeOperandsOf(op);
    if (op == endOfVectorWork)
      fillUntil([&] { return waitingTicks <= (gapTicks - 2) * (std::ssize(products) - productsPlaced); });
    if (op->getNumRegions() > 0)
      idleUntilSettled();
    if (isa<wave::BarrierOp>(op))
      wave::FenceOp::create(emit);
    place(op);
    if (isa<wave::BarrierOp>(op))
      wave::FenceOp::create(emit);
  }

  /// LLVM can miscount the wait states of a matrix instruction where two paths meet, so none may still be
  /// owed at a branch.
  void idleUntilSettled() {
    if (!std::exchange(isUnsettled, false))
      return;
    wave::IdleOp::create(emit, waitStates);
    wave::FenceOp::create(emit);
  }

  /// Reading a result too soon would stall the wave.
  bool isReady(Operation* op) const {
    return llvm::all_of(op->getOperands(), [&](Value operand) {
      Operation* source = operand.getDefiningOp();
      if (!source || source->getBlock() != &body)
        return true;
      const int latency = isUnsettled && (isa<wave::MatrixOp>(source) || isSharedLoad(source)) ? 3 : 0;
      return placed.contains(source) && productsPlaced >= productsBefore.at(source) + latency;
    });
  }

  void fillUntil(function_ref<bool()> isFull) {
    while (firstWaiting < arithmetic.size() && placed.contains(arithmetic[firstWaiting]))
      ++firstWaiting;
    size_t skipped = 0;
    for (Operation* op : llvm::drop_begin(arithmetic, firstWaiting)) {
      if (isFull() || skipped > fillWindow)
        return;
      if (placed.contains(op))
        continue;
      if (isReady(op))
        place(op);
      else
        ++skipped;
    }
  }

  const IssueCosts& costs;
  int waitStates;
  DenseMap<Operation*, int> earlyBy;
  scf::ForOp loop;
  Block& body;
  Emitter emit;
  SmallVector<Operation*> products;
  SmallVector<SmallVector<Operation*>> gaps; ///< The loads, stores, barriers and branches of each.
  SmallVector<Operation*> arithmetic;
  llvm::DenseSet<Operation*> placed;
  DenseMap<Operation*, int> productsBefore;
  Operation* endOfVectorWork = nullptr; ///< The barrier that starts the products of a staggered step.
  size_t firstWaiting = 0;
  int productsPlaced = 0;
  int gapTicks = 0;
  int spent = 0; ///< In the current gap.
  int waitingTicks = 0;
  bool isUnsettled = false;
};

} // namespace

LogicalResult interleave(ModuleOp module) {
  const Target* target = targetOf(module);
  if (!target)
    return failure();
  if (target->issue.gapTicks == 0) // Its toolchain orders instructions well enough.
    return success();
  module.walk([&](scf::ForOp loop) {
    if (auto products = loop.getOps<wave::MatrixOp>(); !products.empty())
      Interleaving(target->issue, loop, (*products.begin()).getA().getType().isF32()).run();
  });
  return success();
}

} // namespace samebits
