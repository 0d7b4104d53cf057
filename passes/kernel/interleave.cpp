// Orders the instructions of each loop of matrix instructions, and pins that order with fences.
//
// A wave issues in order, so the matrix unit stays busy only if each operand was requested several
// instructions earlier and other work is spread over the gaps. Left alone, the toolchain loads each operand
// just before its use. Only the order of independent ops changes, and so no bit does.

#include "ir/emitter.h"
#include "ir/tile.h"
#include "ir/wave.h"
#include "passes/kernel/gaps.h"
#include "passes/kernel/work_ahead.h"
#include "passes/passes.h"
#include "passes/target_of.h"

namespace samebits::passes {
namespace {

/// How far down the list of waiting arithmetic a gap may reach. Further would cost registers.
constexpr size_t fillWindow = 48;

/// The refills that the queues take at once, and the time in which they serve one more of each wave.
constexpr int crowdedGap = 3;
constexpr int ticksPerRefill = 4;

/// LLVM 21 writes a zero accumulator in vector registers anew before each use, in 24 instructions.
void keepZerosInRegisters(scf::ForOp loop) {
  Emitter emit(loop);
  Value zeros;
  for (wave::MatrixOp product : loop.getOps<wave::MatrixOp>()) {
    auto start = product.getAccumulator().getDefiningOp<wave::PackOp>();
    if (!start || !llvm::all_of(start.getElements(),
                                [](Value x) { return mlir::matchPattern(x, mlir::m_PosZeroFloat()); }))
      continue;
    if (!zeros)
      zeros = emit.emit<wave::PackOp>(
          Type(start.getType()), Values(start.getElements().size(), emit.emit<wave::OpaqueOp>(emit.f32(0))));
    product.getAccumulatorMutable().assign(zeros);
  }
}

/// A step's branches mask a tile or rescale a row. Out of line, they cost other steps no jump. A step with
/// loops of its own is slow anyway, and there the hint makes LLVM spill.
void markRareBranches(scf::ForOp loop) {
  if (loop.getOps<scf::ForOp>().empty())
    for (const scf::IfOp branch : loop.getOps<scf::IfOp>())
      branch->setAttr(wave::rareAttribute, mlir::UnitAttr::get(loop.getContext()));
}

/// Whether it is a producer's sweep.
bool onlyRefills(scf::ForOp loop) {
  return !loop.getOps<wave::SharedStoreOp>().empty() && !loop.getOps<wave::BarrierOp>().empty() &&
         llvm::none_of(*loop.getBody(),
                       [](Operation& op) { return isSharedLoad(&op) || op.getNumRegions() > 0; });
}

bool branchesOnAccumulators(scf::ForOp loop) {
  return llvm::any_of(loop.getOps<wave::MatrixOp>(), [](wave::MatrixOp product) {
    return static_cast<bool>(product.getAccumulator().getDefiningOp<scf::IfOp>());
  });
}

/// Lanes trade the addresses of all of a tile's rows at once, or each fetch would wait for its own.
SmallVector<Operation*> withFellowTrades(Operation* op) {
  if (!isa<wave::FromLaneOp>(op))
    return {op};
  return llvm::filter_to_vector(op->getOperand(0).getUsers(), [&](Operation* user) {
    return isa<wave::FromLaneOp>(user) && user->getBlock() == op->getBlock();
  });
}

class Interleaving {
public:
  Interleaving(const IssueCosts& costs, scf::ForOp original, bool sharesSimd)
      : costs(costs), sharesSimd(sharesSimd), gaps(costs, original), body(*gaps.loop.getBody()),
        emit(gaps.loop) {
    for (wave::PriorityOp priority : body.getOps<wave::PriorityOp>())
      if (priority.getLevel() > 0)
        endOfVectorWork = priority->getPrevNode();
  }

  /// With `settlesEachStep`, no wait state is owed when the next step starts.
  void run(bool settlesEachStep) {
    listArithmetic();
    emit.setInsertionPoint(body.getTerminator());
    for (auto [events, product] : llvm::zip(gaps.events, gaps.products)) {
      llvm::for_each(events, [&](Operation* op) { placeEvent(op); });
      placeOperandsOf(product);
      if (productsPlaced > 0)
        fillGap();
      placeAlone(product);
      ++productsPlaced;
      spent = {};
      owedWaitStates = product->getOperand(0).getType().isF32() ? costs.f32WaitStates : costs.waitStates;
    }
    llvm::for_each(gaps.events.back(), [&](Operation* op) { placeEvent(op); });
    placeOperandsOf(body.getTerminator());
    if (!settlesEachStep)
      emit.setInsertionPointAfter(gaps.loop);
    idleUntilSettled();
  }

private:
  struct Ticks {
    int all = 0;
    int onFloats = 0;
    int refills = 0;
  };

  /// In the order in which it is needed.
  void listArithmetic() {
    llvm::DenseSet<Operation*> seen;
    auto listFor = [&](Operation* root) {
      forUnplacedOperands(root, seen, [&](Operation* op) {
        arithmetic.push_back(op);
        waitingTicks += ticksOf(op).onFloats;
      });
    };
    for (auto [gap, events] : llvm::enumerate(gaps.events)) {
      llvm::for_each(events, listFor);
      listFor(gap < gaps.products.size() ? gaps.products[gap] : body.getTerminator());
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
            for (Operation* each : isa<wave::LoadOp>(root) ? withFellowTrades(op) : SmallVector{op})
              stack.emplace_back(each, false);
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

  Ticks ticksOf(Operation* op) const {
    if (isa<wave::ExtractOp>(op) && !sharesSimd && op->getOperand(0).getDefiningOp<wave::MatrixOp>())
      return {1, 1}; // A copy from the file of accumulators.
    const bool isOffset = isa<arith::AddIOp>(op) && llvm::all_of(op->getUsers(), [](Operation* user) {
                            return isSharedLoad(user) || isa<wave::SharedStoreOp>(user);
                          });
    if (isOffset || isa<arith::ConstantOp, arith::BitcastOp, arith::NegFOp, arith::TruncIOp, arith::ExtUIOp,
                        wave::PackOp, wave::JoinWordsOp, wave::OpaqueOp, wave::ThreadOp, wave::ExtractOp>(op))
      return {};
    if (isa<wave::Exp2Op, wave::Log2Op, wave::ReciprocalOp>(op))
      return {costs.transcendentalTicks, costs.transcendentalTicks};
    if (!isArithmetic(op) || op->getNumOperands() == 0)
      return {1, 0};
    if (isa<wave::JoinHalvesOp>(op) || op->getOperands().back().getType().isFloat() ||
        op->getOperand(0).getDefiningOp<arith::BitcastOp>())
      return {1, 1};
    return {op->getResult(0).getType().isInteger(64) ? 2 : 1, 0};
  }

  void place(Operation* op) {
    op->moveBefore(body.getTerminator());
    placed.insert(op);
    productsBefore[op] = productsPlaced;
    const Ticks ticks = ticksOf(op);
    spent = {spent.all + ticks.all, spent.onFloats + ticks.onFloats, spent.refills};
    waitingTicks -= ticks.onFloats;
    owedWaitStates -= isa<wave::Exp2Op, math::FmaOp>(op); // The toolchain may fold or hoist other ops.
  }

  void placeAlone(Operation* op) {
    wave::FenceOp::create(emit);
    place(op);
    wave::FenceOp::create(emit);
  }

  void placeOperandsOf(Operation* op) {
    forUnplacedOperands(op, placed, [&](Operation* operand) { place(operand); });
  }

  void placeEvent(Operation* op) {
    // What the gaps of the trailing products cannot take must be done before them.
    if (op == endOfVectorWork)
      fillUntil([&] {
        return waitingTicks <= costs.staggeredTicks * (std::ssize(gaps.products) - productsPlaced);
      });
    // A producer does its arithmetic while it cannot write yet.
    if (gaps.products.empty() && isa<wave::BarrierOp>(op) && precedesStores(op))
      fillUntil([] { return false; });
    placeOperandsOf(op);
    if (op->getNumRegions() > 0)
      idleUntilSettled();
    if (isa<wave::BarrierOp>(op))
      placeAlone(op);
    else
      place(op);
    // Refills with no product between them would wait for each other, so vector work goes there. A producer's
    // would in turn wait for the tile that it has just asked for.
    if (isa<wave::SharedStoreOp, wave::WindowLoadOp, wave::LoadOp>(op) && ++spent.refills > crowdedGap) {
      const int enough = spent.all + (gaps.products.empty() ? 0 : ticksPerRefill);
      fillUntil([&] { return spent.all >= enough; });
      wave::FenceOp::create(emit);
    }
  }

  bool precedesStores(Operation* barrier) const {
    const auto& events = gaps.events.front();
    const auto* next = std::next(llvm::find(events, barrier));
    return next != events.end() && isa<wave::SharedStoreOp>(*next);
  }

  /// LLVM can miscount the wait states of a matrix instruction where two paths meet, so none may still be
  /// owed at a branch.
  void idleUntilSettled() {
    const int owed = std::exchange(owedWaitStates, 0);
    if (owed <= 0)
      return;
    wave::IdleOp::create(emit, owed);
    wave::FenceOp::create(emit);
  }

  /// Reading a result too soon would stall the wave, unless another wave has the matrix unit.
  bool isReady(Operation* op, bool mayStall) const {
    return llvm::all_of(op->getOperands(), [&](Value operand) {
      Operation* source = operand.getDefiningOp();
      if (!source || source->getBlock() != &body)
        return true;
      const int latency =
          !mayStall && (isa<wave::MatrixOp>(source) || isSharedLoad(source)) ? resultLatency : 0;
      return placed.contains(source) && productsPlaced >= productsBefore.at(source) + latency;
    });
  }

  void fillGap() {
    // One tick more makes up for the gaps whose work is not ready.
    const int floatTicks = endOfVectorWork ? costs.staggeredTicks + 1 : costs.gapTicks;
    fillUntil([&] { return spent.all >= costs.gapTicks || spent.onFloats >= floatTicks; }, false);
  }

  void fillUntil(function_ref<bool()> isFull, bool mayStall = true) {
    while (firstWaiting < arithmetic.size() && placed.contains(arithmetic[firstWaiting]))
      ++firstWaiting;
    size_t skipped = 0;
    for (Operation* op : llvm::drop_begin(arithmetic, firstWaiting)) {
      if (isFull() || skipped > fillWindow)
        return;
      if (placed.contains(op))
        continue;
      if (isReady(op, mayStall))
        place(op);
      else
        skipped += ticksOf(op).all > 0;
    }
  }

  const IssueCosts& costs;
  bool sharesSimd;
  Gaps gaps;
  Block& body;
  Emitter emit;
  Operation* endOfVectorWork = nullptr; ///< The barrier that starts the products of a staggered step.
  SmallVector<Operation*> arithmetic;
  llvm::DenseSet<Operation*> placed;
  DenseMap<Operation*, int> productsBefore;
  size_t firstWaiting = 0;
  int productsPlaced = 0;
  Ticks spent; ///< In the current gap.
  int waitingTicks = 0;
  int owedWaitStates = 0;
};

} // namespace

LogicalResult interleave(ModuleOp module) {
  const Target* target = targetOf(module);
  if (!target)
    return failure();
  if (target->issue.gapTicks == 0) // Its toolchain orders instructions well enough.
    return success();
  module.walk([&](scf::ForOp loop) {
    if (loop.getOps<wave::MatrixOp>().empty() && !onlyRefills(loop))
      return;
    markRareBranches(loop);
    hoistOpaqueValues(loop);
    // With two waves on a SIMD, LLVM keeps accumulators in vector registers.
    auto kernel = loop->getParentOfType<tile::KernelOp>();
    const bool sharesSimd = kernel.getWaves() > 4 || kernel.getPaired();
    if (sharesSimd)
      keepZerosInRegisters(loop);
    // Otherwise it copies those that a branch may change out of their own file, at the top of each step.
    const bool settlesEachStep = !sharesSimd && branchesOnAccumulators(loop);
    Interleaving(target->issue, loop, sharesSimd).run(settlesEachStep); // This replaces `loop`.
  });
  return success();
}

} // namespace samebits::passes
