// Refuses, in a deterministic module, whatever could let the order of a float sum vary. It trusts no
// earlier pass, and works at every level.

#include "ir/attn.h"
#include "ir/module.h"
#include "ir/tile.h"
#include "ir/wave.h"
#include "passes/passes.h"

namespace samebits::passes {
namespace {

bool holdsFloats(Type type) {
  if (auto registers = dyn_cast<tile::RegistersType>(type))
    return registers.getElementType().isFloat();
  if (auto vector = dyn_cast<mlir::VectorType>(type))
    return vector.getElementType().isFloat();
  return type.isFloat();
}

/// Why `op` may give other bits on another run, batch or device; empty if it may not.
StringRef objectionTo(Operation* op) {
  constexpr StringRef unordered = "leaves a float sum unordered";
  if (auto scatter = dyn_cast<attn::ScatterOp>(op); scatter && scatter.getOrder() == attn::Order::Unordered)
    return unordered;
  if (auto gradients = dyn_cast<attn::AttentionGradOp>(op);
      gradients && llvm::is_contained(gradients.getOrders(), static_cast<int32_t>(attn::Order::Unordered)))
    return unordered;
  if (auto atomic = dyn_cast<wave::AtomicAddOp>(op); atomic && atomic.getValue().getType().isFloat())
    return "is a float atomic, whose terms meet in the order that waves happen to run";
  if (auto relaxed = dyn_cast<arith::ArithFastMathInterface>(op);
      relaxed && relaxed.getFastMathFlagsAttr() &&
      arith::bitEnumContainsAny(relaxed.getFastMathFlagsAttr().getValue(),
                                arith::FastMathFlags::reassoc | arith::FastMathFlags::contract))
    return "lets the toolchain reassociate or contract float arithmetic";
  // A loop that carries floats is a sum in pieces, and its step is the length of a piece.
  if (auto loop = dyn_cast<scf::ForOp>(op); loop && llvm::any_of(loop.getResultTypes(), holdsFloats) &&
                                            !mlir::matchPattern(loop.getStep(), mlir::m_Constant()))
    return "splits a float sum into pieces whose length is known only at launch, from the batch or the "
           "device";
  return {};
}

} // namespace

LogicalResult verifyOrder(ModuleOp module) {
  if (!isDeterministic(module))
    return success();
  bool isOrdered = true;
  module.walk([&](Operation* op) {
    if (const StringRef objection = objectionTo(op); !objection.empty()) {
      mlir::emitError(op->getLoc()) << notDeterministic << "'" << op->getName() << "' " << objection;
      isOrdered = false;
    }
  });
  return success(isOrdered);
}

} // namespace samebits::passes
