// Up to version 21, LLVM counts no sign bit at all in the low word of a lane's 64-bit multiply-add. One more
// addition makes that count wrap, and then `max(x, 0)` folds to 0. So it must not see where such a word is
// from. Uniform ones are computed in another way, and stay in scalar registers.

#include "ir/emitter.h"
#include "ir/tile.h"
#include "ir/wave.h"
#include "passes/passes.h"
#include "passes/target_of.h"

#include <llvm/ADT/SetVector.h>

namespace samebits::passes {
namespace {

using ValueSet = llvm::SetVector<Value>;

/// The values that `use` goes into at once. Lanes share a loop's step, and LLVM sees no product through it.
Values receiversOf(mlir::OpOperand& use) {
  Operation* const user = use.getOwner();
  const bool yields = isa<scf::YieldOp>(user);
  if (auto loop = dyn_cast<scf::ForOp>(yields ? user->getParentOp() : user)) {
    if (!yields && use.getOperandNumber() < loop.getNumControlOperands())
      return use.getOperandNumber() == 0 ? Values{loop.getInductionVar()} : Values();
    const unsigned index = use.getOperandNumber() - (yields ? 0 : loop.getNumControlOperands());
    return {loop.getRegionIterArg(index), loop.getResult(index)};
  }
  return yields ? Values{user->getParentOp()->getResult(use.getOperandNumber())} : Values(user->getResults());
}

/// Adds what is computed from `values`, by way of those that `passes` lets through.
void spread(ValueSet& values, function_ref<bool(Value)> passes) {
  for (size_t next = 0; next < values.size(); ++next)
    for (mlir::OpOperand& use : values[next].getUses())
      values.insert_range(llvm::make_filter_range(receiversOf(use), passes));
}

bool isWide(Value value) {
  return value.getType().isInteger(64);
}

/// A division is made of products too, unless it is by a power of two.
bool multiplies(Operation* op) {
  if (auto product = dyn_cast<arith::MulIOp>(op)) {
    // In a remainder, the division decides.
    auto quotient = product.getLhs().getDefiningOp<arith::DivUIOp>();
    return !quotient || quotient.getRhs() != product.getRhs();
  }
  llvm::APInt divisor;
  if (isa<arith::DivUIOp, arith::RemUIOp, arith::FloorDivSIOp>(op))
    return !mlir::matchPattern(op->getOperand(1), mlir::m_ConstantInt(&divisor)) || !divisor.isPowerOf2();
  return isa<math::IPowIOp>(op);
}

void hideIn(tile::KernelOp kernel) {
  ValueSet byLane;
  ValueSet ofProducts;
  kernel.walk([&](Operation* op) {
    if (isa<wave::ThreadOp>(op))
      byLane.insert(op->getResult(0));
    if (multiplies(op) && isWide(op->getResult(0)))
      ofProducts.insert(op->getResult(0));
  });
  spread(byLane, [](Value value) {
    return !isa_and_present<wave::UniformOp, wave::BallotOp>(value.getDefiningOp());
  });
  spread(ofProducts, [](Value value) { return isWide(value) && !value.getDefiningOp<wave::ReadOp>(); });
  kernel.walk([&](arith::TruncIOp low) {
    if (!low.getType().isInteger(32) || !byLane.contains(low.getIn()) || !ofProducts.contains(low.getIn()))
      return;
    Emitter emit(low->getNextNode());
    auto hidden = wave::OpaqueOp::create(emit, low.getResult());
    low.getResult().replaceAllUsesExcept(hidden, hidden);
  });
}

} // namespace

LogicalResult hideLowWords(ModuleOp module) {
  const Target* target = targetOf(module);
  if (!target)
    return failure();
  if (target->miscountsSignBits)
    llvm::for_each(module.getOps<tile::KernelOp>(), hideIn);
  return success();
}

} // namespace samebits::passes
