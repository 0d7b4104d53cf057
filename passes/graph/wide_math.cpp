#include "passes/graph/wide_math.h"

#include "ir/attn.h"
#include "passes/graph/series.h"

#include <llvm/ADT/TypeSwitch.h>

namespace samebits::passes {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

constexpr int mantissaBits = 52;
constexpr int exponentBias = 1023;
/// What f64 leaves out of each constant.
constexpr double ln2Rest = 2.3190468138462996e-17;
constexpr double halfPiRest = 6.123233995736766e-17;
constexpr double halfPiLast = -1.4973849048591698e-33;

/// 1 / (first + step * n)!, with the sign of `sign`^n.
Scalar factorialSeries(Scalar x, int count, int first, int step, double sign) {
  return series(x, count, [=](int n) {
    double factorial = 1;
    for (int i = 2; i <= first + step * n; ++i)
      factorial *= i;
    return (n % 2 ? sign : 1) / factorial;
  });
}

/// Beyond this, every exponential has overflowed or is zero. NaN stays.
Scalar moderate(Scalar x) {
  return choose(x > 1100, 1100, choose(x < -1100, -1100, x));
}

/// e^rest * 2^whole, for a rest up to ln(2) / 2. Scaling in two steps reaches the denormals.
Scalar scaledExp(Scalar rest, Scalar whole) {
  const Scalar count = choose(eq(whole, whole), whole, 0).i32();
  const auto twoTo = [&](Scalar n) {
    return ((n + exponentBias).i64() << mantissaBits).bitcast(rest.type());
  };
  return factorialSeries(rest, 15, 0, 1, 1) * twoTo(count >> 1) * twoTo(count - (count >> 1));
}

Scalar exp(Scalar argument) {
  const Scalar x = moderate(argument);
  const Scalar whole = nearestInteger(x * log2e);
  return scaledExp(multiplyAdd(whole, -ln2Rest, multiplyAdd(whole, -ln2, x)), whole);
}

Scalar exp2(Scalar argument) {
  const Scalar x = moderate(argument);
  const Scalar whole = nearestInteger(x);
  return scaledExp((x - whole) * ln2, whole);
}

/// log((1 + s) / (1 - s)), for |s| up to 0.18.
Scalar logSeries(Scalar s) {
  return s * series(s * s, 11, [](int n) { return 2.0 / (2 * n + 1); });
}

/// The logarithm in the base whose logarithm of 2 is `ofTwo`.
Scalar logarithm(Scalar x, double ofTwo) {
  Emitter& emit = x.emitter();
  const Scalar isTiny = x < 0x1p-1022;
  const Scalar bits = choose(isTiny, x * 0x1p64, x).bitcast(emit.getI64Type());
  const Scalar exponent = (bits - std::bit_cast<int64_t>(std::numbers::sqrt2 / 2)) >> mantissaBits;
  const Scalar mantissa = (bits - (exponent << mantissaBits)).bitcast(x.type());
  const Scalar whole = (exponent.i32() - choose(isTiny, emit.i32(64), 0)).to(x.type());
  const Scalar result = multiplyAdd(whole, ofTwo, logSeries((mantissa - 1) / (mantissa + 1)) * (ofTwo / ln2));
  return choose(x > 0, choose(x < INFINITY, result, x),
                choose(eq(x, 0), emit.constant(x.type(), -INFINITY), NAN));
}

Scalar log1p(Scalar x) {
  return choose(absOf(x) < 0.25, logSeries(x / (x + 2)), logarithm(x + 1, ln2));
}

Scalar tanh(Scalar x) {
  const Scalar square = x * x;
  const Scalar ratio = x * factorialSeries(square, 9, 1, 2, 1) / factorialSeries(square, 9, 0, 2, 1);
  return choose(absOf(x) < 0.55, ratio, withSignOf(1 - 2 / (exp(absOf(x) * 2) + 1), x));
}

Scalar sigmoid(Scalar x) {
  const Scalar small = exp(-absOf(x));
  return choose(x < 0, small, 1) / (small + 1);
}

/// Abramowitz and Stegun, formula 7.1.6, whose terms are all positive. From 6 on, the result rounds to 1.
Scalar erf(Scalar x) {
  const Scalar square = x * x;
  double coefficient = 2 * std::numbers::inv_sqrtpi;
  const Scalar sum =
      series(square, 100, [&](int n) { return coefficient *= n == 0 ? 1 : 2.0 / (2 * n + 1); });
  return choose(absOf(x) >= 6, withSignOf(x.emitter().constant(x.type(), 1), x), x * sum * exp(-square));
}

/// sin(x + quarterTurns * pi / 2).
Scalar sine(Scalar x, int quarterTurns) {
  constexpr double halfPi = std::numbers::pi / 2;
  const Scalar turns = nearestInteger(x * (1 / halfPi));
  const Scalar reduced =
      multiplyAdd(turns, -halfPiLast, multiplyAdd(turns, -halfPiRest, multiplyAdd(turns, -halfPi, x)));
  const Scalar r = choose(absOf(x) < 0x1p50, reduced, NAN);
  const Scalar turnsInCircle = multiplyAdd(nearestInteger(turns * 0.25), -4, turns);
  const Scalar quadrant = choose(eq(r, r), turnsInCircle, 0).i32() + quarterTurns;
  const Scalar magnitude = choose(ne(quadrant & 1, 0), factorialSeries(r * r, 11, 0, 2, -1),
                                  r * factorialSeries(r * r, 10, 1, 2, -1));
  return choose(ne(quadrant & 2, 0), -magnitude, magnitude);
}

/// The remainder, with the dividend's sign. Each step takes 52 bits off the quotient, without rounding.
/// A quotient that outlasts the steps gives NaN.
Scalar remainder(Scalar dividend, Scalar divisor) {
  const Scalar magnitude = absOf(divisor);
  Scalar rest = absOf(dividend);
  for (int step = 0; step < 4; ++step) {
    const Scalar quotient = nearestInteger(rest / magnitude);
    rest = choose(eq(quotient, 0), rest, multiplyAdd(-quotient, magnitude, rest));
  }
  return withSignOf(choose(absOf(rest) < magnitude, choose(rest < 0, rest + magnitude, rest), NAN), dividend);
}

} // namespace

Scalar widePositivePower(Scalar base, Scalar exponent) {
  return exp2(exponent * logarithm(base, 1));
}

Scalar expandWide(Operation* op, ArrayRef<Scalar> x) {
  return llvm::TypeSwitch<Operation*, Scalar>(op)
      .Case([&](math::ExpOp) { return exp(x[0]); })
      .Case([&](math::Exp2Op) { return exp2(x[0]); })
      .Case([&](math::LogOp) { return logarithm(x[0], ln2); })
      .Case([&](math::Log2Op) { return logarithm(x[0], 1); })
      .Case([&](math::Log1pOp) { return log1p(x[0]); })
      .Case([&](math::TanhOp) { return tanh(x[0]); })
      .Case([&](attn::SigmoidOp) { return sigmoid(x[0]); })
      .Case([&](arith::RemFOp) { return remainder(x[0], x[1]); })
      .Case([&](math::ErfOp) { return erf(x[0]); })
      .Case([&](math::RsqrtOp) { return 1 / x[0].emitter().emit<math::SqrtOp>(x[0]); })
      .Case([&](math::SinOp) { return sine(x[0], 0); })
      .Case([&](math::CosOp) { return sine(x[0], 1); })
      .Case([&](math::AtanOp) { return arctangent(x[0]); })
      .Default([](Operation*) { return Scalar(); });
}

} // namespace samebits::passes
