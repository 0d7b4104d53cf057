// Writes the language's functions in terms of what every target has: 2^x, log2, square root, division.
// No device library is linked, so the bits do not change with one.
//
// Results are good to a few units in the last place. Only on the path of the score in 16-bit attention,
// whose weights are rounded to 8 or 11 bits anyway, are quicker forms used.

#include "ir/module.h"
#include "ir/regions.h"
#include "ir/wave.h"
#include "passes/graph/series.h"
#include "passes/graph/wide_math.h"
#include "passes/passes.h"
#include "target/target.h"

#include <llvm/ADT/TypeSwitch.h>

#include <numbers>

namespace samebits::passes {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

Scalar nativeExp2(Scalar x) {
  return x.emitter().emit<wave::Exp2Op>(x);
}

std::optional<double> constantOf(Scalar x) {
  llvm::APFloat value(0.0F);
  return mlir::matchPattern(x.value(), mlir::m_ConstantFloat(&value)) ? std::optional(value.convertToDouble())
                                                                      : std::nullopt;
}

/// A number that stands in for a literal, and must give the literal's bits: a float on the host, an f64
/// tensor of rank 0, or a few steps of arithmetic on such and on constants.
bool isNumber(Value value, int depth = 0) {
  Operation* op = value.getDefiningOp();
  if (auto load = dyn_cast<attn::LoadOp>(op)) {
    auto input = load.getTensor().getDefiningOp<attn::InputOp>();
    return load.getIndices().empty() && (load.getType().isF64() || (input && input.getHost()));
  }
  const auto isConstant = [](Value x) { return mlir::matchPattern(x, mlir::m_Constant()); };
  return depth < 12 &&
         isa<arith::ExtFOp, arith::TruncFOp, arith::NegFOp, arith::AddFOp, arith::SubFOp, arith::MulFOp,
             arith::DivFOp>(op) &&
         !llvm::all_of(op->getOperands(), isConstant) &&
         llvm::all_of(op->getOperands(), [&](Value x) { return isConstant(x) || isNumber(x, depth + 1); });
}

/// 2^(high + low), where `low` is what rounding left out of `high`. Denormal results are kept.
Scalar exp2OfPair(Scalar high, Scalar low) {
  const Scalar isModerate = absOf(high) < 200;
  const Scalar whole = choose(isModerate, nearestInteger(high), 0);
  const Scalar power = nativeExp2(choose(isModerate, (high - whole) + low, high));
  return high.emitter().emit<wave::LdexpOp>(power, whole.i32());
}

Scalar exp(Scalar x) {
  const Scalar high = x * log2e;
  constexpr double log2eRest = log2e - static_cast<float>(log2e);
  return exp2OfPair(high, multiplyAdd(x, log2eRest, multiplyAdd(x, log2e, -high)));
}

Scalar log2(Scalar x) {
  const Scalar isTiny = absOf(x) < 0x1p-126;
  return x.emitter().emit<wave::Log2Op>(choose(isTiny, x * 0x1p32, x)) -
         choose(isTiny, x.emitter().f32(32), 0);
}

/// 2 atanh(s), which is log((1 + s) / (1 - s)), for |s| up to 0.18.
Scalar logSeries(Scalar s) {
  return s * polynomial(s * s, {2, 2. / 3, 2. / 5, 2. / 7, 2. / 9});
}

/// Some hardware's logarithm has a small absolute error only, which is a large relative one near 1.
Scalar log(Scalar x) {
  return choose(absOf(x - 1) < 0.25, logSeries((x - 1) / (x + 1)), log2(x) * ln2);
}
Scalar log1p(Scalar x) {
  return choose(absOf(x) < 0.25, logSeries(x / (x + 2)), log2(x + 1) * ln2);
}

Scalar tanh(Scalar x) {
  const Scalar series = x * polynomial(x * x, {1, -1. / 3, 2. / 15, -17. / 315, 62. / 2835, -1382. / 155925,
                                               21844. / 6081075, -929569. / 638512875});
  return choose(absOf(x) < 0.55, series, withSignOf(1 - 2 / (nativeExp2(absOf(x) * (2 * log2e)) + 1), x));
}

Scalar sigmoid(Scalar x) {
  const Scalar small = exp(-absOf(x));
  return choose(x < 0, small, 1) / (small + 1);
}

/// The exact remainder, with the dividend's sign. A quotient of floats has up to 277 bits, and each step
/// takes off as many of them as f64 can without rounding.
Scalar remainder(Scalar dividend, Scalar divisor) {
  constexpr int bitsPerStep = 48;
  const Type f64 = dividend.emitter().getF64Type();
  const Scalar magnitude = absOf(divisor).to(f64);
  const Scalar reciprocal = 1 / magnitude;
  Scalar wide = absOf(dividend).to(f64);
  for (int shift = 5 * bitsPerStep; shift >= 0; shift -= bitsPerStep) {
    const Scalar quotient = nearestInteger(wide * (reciprocal * std::ldexp(1.0, -shift)));
    wide = choose(eq(quotient, 0), wide, multiplyAdd(-quotient, magnitude * std::ldexp(1.0, shift), wide));
  }
  return withSignOf(choose(wide < 0, wide + magnitude, wide).f32(), dividend);
}

Scalar erf(Scalar x) {
  const Scalar series = x * polynomial(x * x, {1, -1. / 3, 1. / 10, -1. / 42, 1. / 216, -1. / 1320, 1. / 9360,
                                               -1. / 75600, 1. / 685440, -1. / 6894720, 1. / 76204800});
  // Abramowitz and Stegun, formula 7.1.26.
  const Scalar t = 1 / multiplyAdd(absOf(x), 0.3275911, 1);
  const Scalar tail = t * polynomial(t, {0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429});
  return choose(absOf(x) < 1, series * (2 * std::numbers::inv_sqrtpi),
                withSignOf(1 - tail * exp(-(x * x)), x));
}

/// sin(x + quarterTurns * pi / 2). Reduction in f64 keeps rotary angles of long sequences accurate.
Scalar sine(Scalar x, int quarterTurns) {
  constexpr double halfPi = std::numbers::pi / 2;
  constexpr double halfPiRest = 6.123233995736766e-17;
  const Scalar wide = x.to(x.emitter().getF64Type());
  const Scalar turns = nearestInteger(wide * (1 / halfPi));
  const Scalar reduced = multiplyAdd(turns, -halfPiRest, multiplyAdd(turns, -halfPi, wide)).f32();
  // From 2^52 on the reduction fails, where neighbouring floats are many turns apart anyway.
  const Scalar r = choose(absOf(reduced) > 1, 0, reduced);
  const Scalar turnsInCircle = multiplyAdd(nearestInteger(turns * 0.25), -4, turns).f32();
  const Scalar quadrant = choose(absOf(turnsInCircle) < 4, turnsInCircle, 0).i32() + quarterTurns;
  const Scalar square = r * r;
  const Scalar sin =
      multiplyAdd(r * square, polynomial(square, {-1. / 6, 1. / 120, -1. / 5040, 1. / 362880}), r);
  const Scalar cos = polynomial(square, {1, -1. / 2, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800});
  const Scalar magnitude = choose(ne(quadrant & 1, 0), cos, sin);
  return choose(ne(quadrant & 2, 0), -magnitude, magnitude);
}

/// base^exponent for a base that is not negative. The logarithm is kept as an integer and a small
/// rest, since the exponent multiplies its error.
Scalar positivePower(Scalar base, Scalar exponent) {
  const Scalar logarithm = log2(base);
  const Scalar isOrdinary = absOf(logarithm * exponent) < 200;
  const Scalar whole = choose(isOrdinary, nearestInteger(logarithm), 0);
  const Scalar mantissa = base.emitter().emit<wave::LdexpOp>(base, -whole.i32());
  const Scalar rest = logSeries((mantissa - 1) / (mantissa + 1)) * log2e;
  const Scalar high = multiplyAdd(exponent, rest, exponent * whole);
  const Scalar low = multiplyAdd(exponent, rest, multiplyAdd(exponent, whole, -high));
  return exp2OfPair(choose(isOrdinary, high, logarithm * exponent), low);
}

/// Small whole exponents multiply, which is exact where the result can be.
Scalar power(Scalar base, Scalar exponent, function_ref<Scalar(Scalar, Scalar)> ofPositive) {
  constexpr int mostFactors = 4;
  Scalar product = base.emitter().constant(base.type(), 1);
  if (const auto known = constantOf(exponent);
      known && *known == std::trunc(*known) && std::abs(*known) <= mostFactors) {
    const Scalar factor = *known < 0 ? 1 / base : base;
    for (int i = 0; i < static_cast<int>(std::abs(*known)); ++i)
      product = product * factor;
    return product;
  }
  const Scalar general = signedPower(base, exponent, ofPositive);
  if (!isNumber(exponent))
    return general;
  const Scalar factor = choose(exponent < 0, 1 / base, base);
  for (int i = 0; i < mostFactors; ++i)
    product = choose(absOf(exponent) > i, product * factor, product);
  return choose(eq(nearestInteger(exponent), exponent) && absOf(exponent) <= mostFactors, product, general);
}

Scalar expandPrecisely(Operation* op, ArrayRef<Scalar> x) {
  return llvm::TypeSwitch<Operation*, Scalar>(op)
      .Case([&](math::ExpOp) { return exp(x[0]); })
      .Case([&](math::Exp2Op) { return exp2OfPair(x[0], x[0].emitter().f32(0)); })
      .Case([&](math::LogOp) { return log(x[0]); })
      .Case([&](math::Log2Op) { return choose(absOf(x[0] - 1) < 0.25, log(x[0]) * log2e, log2(x[0])); })
      .Case([&](math::Log1pOp) { return log1p(x[0]); })
      .Case([&](math::TanhOp) { return tanh(x[0]); })
      .Case([&](attn::SigmoidOp) { return sigmoid(x[0]); })
      .Case([&](arith::RemFOp) { return remainder(x[0], x[1]); })
      .Case([&](math::ErfOp) { return erf(x[0]); })
      .Case([&](math::RsqrtOp) { return 1 / x[0].emitter().emit<math::SqrtOp>(x[0]); })
      .Case([&](math::SinOp) { return sine(x[0], 0); })
      .Case([&](math::CosOp) { return sine(x[0], 1); })
      .Case([&](math::PowFOp) { return power(x[0], x[1], positivePower); })
      .Case([&](math::AtanOp) { return arctangent(x[0]); })
      .Default([](Operation*) { return Scalar(); });
}

/// x * factor, in one multiplication where x is itself a product with a constant or a number.
/// The factor is an f64, and is one of those too.
Scalar scaled(Scalar x, Scalar factor) {
  Emitter& emit = x.emitter();
  const auto known = constantOf(factor);
  if (auto product = x.value().getDefiningOp<arith::MulFOp>())
    for (const int side : {1, 0}) {
      const Scalar rest = emit.wrap(product->getOperand(1 - side));
      const Scalar inner = emit.wrap(product->getOperand(side));
      const auto constant = side == 1 ? constantOf(inner) : std::nullopt;
      if (constant && known && std::isnormal(static_cast<float>(*constant * *known)))
        return rest * (*constant * *known);
      if (isNumber(inner) || (constant && !known))
        return rest * (inner * factor).f32();
    }
  return known ? x * *known : x * factor.f32();
}
Scalar scaled(Scalar x, double factor) {
  return scaled(x, x.emitter().constant(x.emitter().getF64Type(), factor));
}

Scalar expandQuickly(Operation* op, ArrayRef<Scalar> x, bool withNativeTanh) {
  auto logistic = [&](double factor) {
    return x[0].emitter().emit<wave::ReciprocalOp>(nativeExp2(scaled(x[0], -factor * log2e)) + 1);
  };
  return llvm::TypeSwitch<Operation*, Scalar>(op)
      .Case([&](math::ExpOp) { return nativeExp2(scaled(x[0], log2e)); })
      .Case([&](math::Exp2Op) { return nativeExp2(x[0]); })
      .Case([&](math::TanhOp) {
        return withNativeTanh ? x[0].emitter().emit<wave::TanhOp>(x[0]) : multiplyAdd(logistic(2), 2, -1);
      })
      .Case([&](attn::SigmoidOp) { return logistic(1); })
      .Case([&](arith::AddFOp) {
        for (const int side : {1, 0})
          if (auto product = x[side].value().getDefiningOp<arith::MulFOp>())
            return x[0].emitter().emit<math::FmaOp>(product.getLhs(), product.getRhs(), x[1 - side]);
        return Scalar();
      })
      .Case([&](arith::DivFOp) {
        if (const auto divisor = constantOf(x[1]))
          return std::isnormal(1 / static_cast<float>(*divisor)) ? scaled(x[0], 1 / *divisor) : Scalar();
        return isNumber(x[1]) ? scaled(x[0], 1 / x[1].to(x[1].emitter().getF64Type())) : Scalar();
      })
      .Default([](Operation*) { return Scalar(); });
}

void expandRegion(Region& region, bool hasTanh) {
  Operation* node = region.getParentOp();
  const bool isShort = isa<attn::AttentionOp, attn::AttentionGradOp>(node) &&
                       !attn::typeOf(node->getOperand(0)).getElementType().isF32();
  // Its 11 bits are too few beside f16.
  const bool withNativeTanh =
      hasTanh && isShort && attn::typeOf(node->getOperand(0)).getElementType().isBF16();
  const Dependence dependence(region);
  for (Operation& op : llvm::make_early_inc_range(region.getOps())) {
    if (op.getNumResults() != 1 || !op.getResult(0).getType().isFloat())
      continue;
    Emitter emit(&op);
    const Scalars operands = emit.wrap(op.getOperands());
    Scalar expanded;
    const bool isWide = op.getResult(0).getType().isF64();
    if (isWide)
      expanded = isa<math::PowFOp>(op) ? power(operands[0], operands[1], widePositivePower)
                                       : expandWide(&op, operands);
    else if (isShort &&
             dependence.onAny(op.getResult(0), {attn::Variable::Score, attn::Variable::ScoreGradient}))
      expanded = expandQuickly(&op, operands, withNativeTanh);
    if (!isWide && !expanded.isSet())
      expanded = expandPrecisely(&op, operands);
    if (expanded.isSet())
      op.getResult(0).replaceAllUsesWith(expanded);
  }
}

} // namespace

LogicalResult expandMath(ModuleOp module) {
  const Target* target = findTarget(targetNameOf(module));
  for (attn::GraphOp graph : module.getOps<attn::GraphOp>())
    for (Operation& node : *graph.getBody())
      for (Region& region : node.getRegions())
        expandRegion(region, target && target->hasTanh);
  eraseDeadOps(module);
  return success();
}

} // namespace samebits::passes
