// Range analysis of mods and maps. What it proves constant, a bounds check say, is folded, and what it
// proves to fit 32 bits is computed in 32.

#include "ir/regions.h"
#include "passes/passes.h"

#include <mlir/Interfaces/InferIntRangeInterface.h>

namespace samebits::passes {
namespace {

using Range = mlir::ConstantIntRanges;

/// The last tile's lanes compute on positions a little past the end.
constexpr int64_t overhang = int64_t{1} << 14;

Range between(int64_t low, int64_t high) {
  return Range::fromSigned(llvm::APInt(64, low, /*isSigned=*/true), llvm::APInt(64, high, /*isSigned=*/true));
}

class Narrowing {
public:
  void visit(Operation* op) {
    if (op->getNumResults() != 1 || isa<arith::ConstantOp>(op))
      return;
    Emitter emit(op);
    Value result = op->getResult(0);
    if (result.getType().isInteger())
      ranges.try_emplace(result, infer(op));
    const Value better = improve(emit, op);
    if (!better)
      return;
    if (result.getType().isInteger())
      ranges.try_emplace(better, rangeOf(result));
    result.replaceAllUsesWith(better);
  }

private:
  Range rangeOf(Value value) const {
    if (const auto found = ranges.find(value); found != ranges.end())
      return found->second;
    if (llvm::APInt constant; mlir::matchPattern(value, mlir::m_ConstantInt(&constant)))
      return Range::constant(constant);
    return Range::maxRange(value.getType().getIntOrFloatBitWidth());
  }

  Range infer(Operation* op) const {
    if (auto leaf = dyn_cast<attn::VariableOp>(op))
      return between(0, attn::isInLane(leaf.getVariable()) ? 31 : attn::maxSequenceLength + overhang);
    if (isa<attn::SizeOp>(op))
      return between(0, attn::maxNamedSize);
    if (auto index = dyn_cast<attn::IndexOp>(op)) {
      const int64_t dim = attn::domainOf(op->getParentOp())[index.getAxis()];
      return between(0, attn::isLiteral(dim) ? std::max<int64_t>(dim - 1, 0) : attn::maxNamedSize);
    }
    if (auto load = dyn_cast<attn::LoadOp>(op);
        load && load.getTensor().getType().getElementType().isInteger(32))
      return between(INT32_MIN, INT32_MAX);
    Range range = rangeOf(op->getResult(0));
    auto rule = dyn_cast<mlir::InferIntRangeInterface>(op);
    if (rule && llvm::all_of(op->getOperandTypes(), [](Type type) { return type.isInteger(); }))
      rule.inferResultRanges(llvm::map_to_vector<3>(op->getOperands(), [&](Value x) { return rangeOf(x); }),
                             [&](Value, const Range& inferred) { range = inferred; });
    return range;
  }

  bool within(Value value, int64_t low, int64_t high) const {
    const Range range = rangeOf(value);
    return range.smin().getSExtValue() >= low && range.smax().getSExtValue() <= high;
  }

  /// A cheaper value equal to the result of `op`, or null.
  Value improve(Emitter& emit, Operation* op) const {
    const Value result = op->getResult(0);
    if (result.getType().isInteger())
      if (const auto constant = rangeOf(result).getConstantValue())
        return emit.constant(result.getType(), constant->getSExtValue());
    if (isa<arith::MinSIOp, arith::MaxSIOp>(op))
      for (const int first : {0, 1})
        if (rangeOf(op->getOperand(first)).smax().sle(rangeOf(op->getOperand(1 - first)).smin()))
          return op->getOperand(isa<arith::MinSIOp>(op) ? first : 1 - first);

    const bool isNarrow = fitsNarrowly(op);
    const Values operands = llvm::map_to_vector(op->getOperands(), [&](Value x) {
      return isNarrow && x.getType().isInteger(64) ? emit.wrap(x).i32().value() : x;
    });
    if (isa<arith::FloorDivSIOp>(op) && within(op->getOperand(0), 0, INT64_MAX) &&
        within(op->getOperand(1), 1, INT64_MAX))
      return (emit.wrap(operands[0]) / emit.wrap(operands[1])).i64();
    if (!isNarrow)
      return {};
    const Type type = result.getType().isInteger(64) ? emit.getI32Type() : result.getType();
    Operation* narrow = emit.insert(op->cloneWithoutRegions());
    narrow->setOperands(operands);
    narrow->getResult(0).setType(type);
    return emit.wrap(narrow->getResult(0)).to(result.getType());
  }

  bool fitsNarrowly(Operation* op) const {
    if (!isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::FloorDivSIOp, arith::MinSIOp, arith::MaxSIOp,
             arith::AndIOp, arith::OrIOp, arith::XOrIOp, arith::ShLIOp, arith::ShRSIOp, arith::CmpIOp,
             arith::SelectOp, arith::SIToFPOp>(op) ||
        !op->getOperands().back().getType().isInteger(64))
      return false;
    if (isa<arith::ShLIOp, arith::ShRSIOp>(op) && !within(op->getOperand(1), 0, 31))
      return false;
    auto fits = [&](Value x) { return !x.getType().isInteger(64) || within(x, INT32_MIN, INT32_MAX); };
    return llvm::all_of(op->getOperands(), fits) && fits(op->getResult(0));
  }

  DenseMap<Value, Range> ranges;
};

} // namespace

LogicalResult narrowIntegers(ModuleOp module) {
  // Replaced ops stay for the clean-up that follows, so that no address in the table is used twice.
  Narrowing narrowing;
  module.walk([&](Operation* op) {
    if (op->getNumRegions() == 0 && op->getNumResults() == 1 && op->getResult(0).getType().isIntOrFloat())
      narrowing.visit(op);
  });
  return success();
}

} // namespace samebits::passes
