#pragma once

#include "ir/emitter.h"

#include <numbers>

// What the expansions of functions in f32 and in f64 share.
namespace samebits::passes {

/// Coefficients run from the constant term up.
inline Scalar polynomial(Scalar x, ArrayRef<double> coefficients) {
  Scalar sum = x.emitter().constant(x.type(), coefficients.back());
  for (const double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = multiplyAdd(sum, x, coefficient);
  return sum;
}

inline Scalar nearestInteger(Scalar x) {
  return x.emitter().emit<math::RoundEvenOp>(x);
}
inline Scalar withSignOf(Scalar magnitude, Scalar sign) {
  return sign.emitter().emit<math::CopySignOp>(magnitude, sign);
}

/// The polynomial of `count` terms whose coefficient of x^n is `coefficient(n)`, asked for in order.
inline Scalar series(Scalar x, int count, function_ref<double(int)> coefficient) {
  return polynomial(x, llvm::map_to_vector(llvm::seq(count), coefficient));
}

/// base^exponent, given the same for a base that is not negative.
inline Scalar signedPower(Scalar base, Scalar exponent, function_ref<Scalar(Scalar, Scalar)> positivePower) {
  const Scalar isWhole = eq(nearestInteger(exponent), exponent);
  const Scalar isOdd = isWhole && ne(nearestInteger(exponent * 0.5), exponent * 0.5);
  const Scalar magnitude =
      choose(eq(exponent, 0) || eq(absOf(base), 1), 1, positivePower(absOf(base), exponent));
  const Scalar isUndefined = base < 0 && base > -INFINITY && !isWhole;
  return choose(isUndefined, NAN, choose(isOdd, withSignOf(magnitude, base), magnitude));
}

/// The argument is brought within tan(pi / 8) of zero.
inline Scalar arctangent(Scalar x) {
  using std::numbers::pi;
  const Scalar size = absOf(x);
  const Scalar isSmall = size < std::numbers::sqrt2 - 1;
  const Scalar isLarge = size > std::numbers::sqrt2 + 1;
  const Scalar t = choose(isSmall, size, choose(isLarge, -1, size - 1) / choose(isLarge, size, size + 1));
  const Scalar angle =
      t * series(t * t, x.type().isF64() ? 21 : 10, [](int n) { return (n % 2 ? -1.0 : 1.0) / (2 * n + 1); });
  return withSignOf(choose(isSmall, angle, choose(isLarge, angle + pi / 2, angle + pi / 4)), x);
}

} // namespace samebits::passes
