#include "passes/kernel/work_ahead.h"

#include "ir/emitter.h"
#include "ir/wave.h"
#include "passes/kernel/gaps.h"

#include <llvm/ADT/MapVector.h>
#include <mlir/Analysis/SliceAnalysis.h>
#include <mlir/IR/PatternMatch.h>

namespace samebits::passes {
namespace {

/// The ops of the loop's body that `op` is computed from, and `op` itself.
llvm::SetVector<Operation*> sliceOf(scf::ForOp loop, Operation* op) {
  llvm::SetVector<Operation*> slice;
  mlir::BackwardSliceOptions options([&](Operation* each) { return each->getParentOp() == loop; });
  options.omitBlockArguments = true;
  options.inclusive = true;
  (void)mlir::getBackwardSlice(op, &slice, options);
  return slice;
}

/// Repeats the arithmetic of the loop's body that gives `value`, with `argument` standing for its arguments.
Value recompute(Emitter& emit, scf::ForOp loop, Value value,
                function_ref<Value(mlir::BlockArgument)> argument) {
  if (value.getParentBlock() != loop.getBody())
    return value;
  if (auto own = dyn_cast<mlir::BlockArgument>(value))
    return argument(own);
  IRMapping mapping;
  for (Operation* op : sliceOf(loop, value.getDefiningOp())) {
    for (const Value operand : op->getOperands())
      if (isa<mlir::BlockArgument>(operand) && !mapping.contains(operand))
        mapping.map(operand, recompute(emit, loop, operand, argument));
    emit.clone(*op, mapping);
  }
  return mapping.lookup(value);
}

/// Moves `op`, and the arithmetic in its block that it is computed from, to right after their operands.
void moveUp(Operation* op, llvm::DenseSet<Operation*>& done) {
  if (!done.insert(op).second)
    return;
  Operation* latest = nullptr;
  for (const Value operand : op->getOperands())
    if (Operation* source = operand.getDefiningOp(); source && source->getBlock() == op->getBlock()) {
      if (mlir::isPure(source) && source->getNumRegions() == 0)
        moveUp(source, done);
      if (!latest || latest->isBeforeInBlock(source))
        latest = source;
    }
  latest ? op->moveAfter(latest) : op->moveBefore(&op->getBlock()->front());
}

/// As a load, a read keeps its place among the fetches.
Value asLoad(Emitter& emit, Value read) {
  auto op = read.getDefiningOp<wave::ReadOp>();
  return wave::LoadOp::create(emit, op.getType(), op.getAddress(), op.getGuard());
}

} // namespace

void hoistOpaqueValues(scf::ForOp loop) {
  for (wave::OpaqueOp opaque : llvm::to_vector(loop.getOps<wave::OpaqueOp>())) {
    const llvm::SetVector<Operation*> slice = sliceOf(loop, opaque);
    auto varies = [&](Value operand) {
      return isa<mlir::BlockArgument>(operand) && operand.getParentBlock() == loop.getBody();
    };
    if (llvm::all_of(slice, [&](Operation* op) {
          return isArithmetic(op) && llvm::none_of(op->getOperands(), varies);
        }))
      for (Operation* op : slice)
        op->moveBefore(loop);
  }
}

scf::ForOp readPagesAhead(scf::ForOp loop) {
  llvm::MapVector<Operation*, Operation*> firstFetchOf;
  for (wave::LoadOp fetch : loop.getOps<wave::LoadOp>())
    for (Operation* op : sliceOf(loop, fetch))
      if (isa<wave::ReadOp>(op))
        firstFetchOf.try_emplace(op, fetch);
  Emitter emit(loop);
  Values first;
  Values next;
  llvm::DenseSet<Operation*> raised;
  for (auto [read, fetch] : firstFetchOf) {
    emit.setInsertionPoint(loop);
    first.push_back(asLoad(emit, recompute(emit, loop, read->getResult(0), [&](mlir::BlockArgument argument) {
                             return argument == loop.getInductionVar()
                                        ? loop.getLowerBound()
                                        : loop.getTiedLoopInit(argument)->get();
                           })));
    // Behind the first tiles, it would make the toolchain wait for all tiles in every step.
    moveUp(first.back().getDefiningOp(), raised);
    emit.setInsertionPointAfter(fetch);
    next.push_back(
        asLoad(emit, recompute(emit, loop, read->getResult(0), [&](mlir::BlockArgument argument) -> Value {
                 if (argument == loop.getInductionVar())
                   return emit.wrap(argument) + emit.wrap(loop.getStep());
                 return recompute(emit, loop, loop.getTiedLoopYieldedValue(argument)->get(),
                                  [](mlir::BlockArgument same) { return same; });
               })));
  }
  mlir::IRRewriter rewriter(loop);
  return cast<scf::ForOp>(*loop.replaceWithAdditionalYields(
      rewriter, first, false, [&](mlir::OpBuilder&, mlir::Location, ArrayRef<mlir::BlockArgument> carried) {
        for (auto [read, value] : llvm::zip_equal(llvm::make_first_range(firstFetchOf), carried))
          read->getResult(0).replaceAllUsesWith(value);
        return next;
      }));
}

scf::ForOp rotateFirstLoads(scf::ForOp loop, int loadDistance, DenseMap<Operation*, int>& earlyBy) {
  SmallVector<std::pair<Operation*, int>> loads;
  llvm::SetVector<Operation*> addressing;
  int products = 0;
  for (Operation& op : *loop.getBody()) {
    products += isa<wave::MatrixOp>(op);
    if (products == loadDistance || isa<wave::BarrierOp, scf::IfOp>(op))
      break;
    if (!isSharedLoad(&op))
      continue;
    loads.emplace_back(&op, loadDistance - products);
    addressing.insert_range(sliceOf(loop, &op));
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

} // namespace samebits::passes
