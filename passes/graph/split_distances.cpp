// Makes a linear bias, `score + slope * distance`, cost two instructions a score in place of four.
//
// The slope is divided by the scale, so that the scale can wait for the exponential. That changes bits, so it
// must not depend on how the distance is written: a chunk's or a decoded token's differs from the prefill's.
// Where it is a plain sum, it is also split into a part that a lane's scores share and a small constant,
// whose float sum is exact below 2^24.

#include "ir/module.h"
#include "ir/regions.h"
#include "passes/passes.h"

#include <cfloat>

namespace samebits::passes {
namespace {

using attn::Variable;

/// How often each index is added in an integer.
struct Coefficients {
  int query = 0;
  int key = 0;
};

/// Nothing unless `value` is a short sum of terms that are far too small to wrap.
std::optional<Coefficients> coefficientsOf(Value value, const Dependence& dependence, int depth = 0) {
  Operation* op = value.getDefiningOp();
  if (auto leaf = dyn_cast<attn::VariableOp>(op))
    return Coefficients{leaf.getVariable() == Variable::QueryIndex, leaf.getVariable() == Variable::KeyIndex};
  if (isa<arith::AddIOp, arith::SubIOp>(op) && depth < 4) {
    const auto a = coefficientsOf(op->getOperand(0), dependence, depth + 1);
    const auto b = coefficientsOf(op->getOperand(1), dependence, depth + 1);
    const int sign = isa<arith::AddIOp>(op) ? 1 : -1;
    return a && b ? std::optional(Coefficients{a->query + sign * b->query, a->key + sign * b->key})
                  : std::nullopt;
  }
  auto load = dyn_cast<attn::LoadOp>(op);
  llvm::APInt constant;
  const bool isSmall =
      isa<attn::SizeOp>(op) || (load && load.getTensor().getType().getElementType().isInteger(32)) ||
      (mlir::matchPattern(value, mlir::m_ConstantInt(&constant)) && constant.isSignedIntN(20));
  if (isSmall && !dependence.onAny(value, {Variable::QueryIndex, Variable::KeyIndex}))
    return Coefficients();
  return std::nullopt;
}

/// The x of max(x, 0 - x), or null.
Value withinAbs(Value value) {
  auto larger = value.getDefiningOp<arith::MaxSIOp>();
  auto negated = larger ? larger.getRhs().getDefiningOp<arith::SubIOp>() : nullptr;
  return negated && mlir::matchPattern(negated.getLhs(), mlir::m_Zero()) &&
                 negated.getRhs() == larger.getLhs()
             ? larger.getLhs()
             : Value();
}

/// The same float, in two parts if it can be.
Scalar split(Emitter& emit, arith::SIToFPOp conversion, const Dependence& dependence) {
  const Value inner = withinAbs(conversion.getIn());
  const Value whole = inner ? inner : conversion.getIn();
  const auto coefficients = coefficientsOf(whole, dependence);
  if (!coefficients)
    return emit.wrap(conversion);
  const Scalar inLane = variable(emit, Variable::QueryInLane) * coefficients->query +
                        variable(emit, Variable::KeyInLane) * coefficients->key;
  const Scalar distance = (emit.wrap(whole) - inLane).f32() + inLane.f32();
  return inner ? absOf(distance) : distance;
}

bool isScore(Value value) {
  auto leaf = value.getDefiningOp<attn::VariableOp>();
  return leaf && leaf.getVariable() == Variable::Score;
}

/// Such a factor makes a mask, whose scores might not survive the division.
bool isHuge(Value value) {
  llvm::APFloat constant(0.0F);
  return mlir::matchPattern(value, mlir::m_ConstantFloat(&constant)) &&
         std::abs(constant.convertToFloat()) > 0x1p40;
}

void rewrite(Region& mod) {
  Operation* yield = mod.front().getTerminator();
  Operation* sum = yield->getOperand(0).getDefiningOp();
  if (!isa<arith::AddFOp, arith::SubFOp>(sum))
    return;
  const int scoreSide = isa<arith::AddFOp>(sum) && isScore(sum->getOperand(1));
  auto bias = sum->getOperand(1 - scoreSide).getDefiningOp<arith::MulFOp>();
  if (!bias || !isScore(sum->getOperand(scoreSide)))
    return;
  const Dependence dependence(mod);
  Emitter emit(yield);
  for (const int side : {0, 1}) {
    const Scalar slope = emit.wrap(bias->getOperand(side));
    auto distance = bias->getOperand(1 - side).getDefiningOp<arith::SIToFPOp>();
    if (!distance || !dependence.onAny(distance, {Variable::KeyIndex}) || isHuge(slope) ||
        dependence.onAny(slope, {Variable::Score, Variable::KeyIndex}))
      continue;
    // A finite slope must stay finite, or a distance of zero would give NaN.
    const Scalar inverse = variable(emit, Variable::InverseScale);
    const Scalar divided = slope * (isa<arith::AddFOp>(sum) ? inverse : -inverse);
    const Scalar overflows = eq(absOf(divided), INFINITY) && absOf(slope) < INFINITY;
    const Scalar factor = choose(overflows, choose(divided < 0, emit.f32(-FLT_MAX), FLT_MAX), divided);
    yield->setOperand(
        0, multiplyAdd(factor, split(emit, distance, dependence), variable(emit, Variable::Product)));
    return;
  }
}

template <typename Op> void rewriteAll(ModuleOp module) {
  module.walk([](Op op) {
    const double scale = op.getScale().convertToFloat();
    if (!op.getScoreMod().empty() && !op.getQuery().getType().getElementType().isF32() &&
        attn::isModerateScale(scale))
      rewrite(op.getScoreMod());
  });
}

} // namespace

LogicalResult splitDistances(ModuleOp module) {
  rewriteAll<attn::AttentionOp>(module);
  rewriteAll<attn::AttentionGradOp>(module);
  eraseDeadOps(module);
  return success();
}

} // namespace samebits::passes
