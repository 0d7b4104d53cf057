#pragma once

#include "runtime/eager/simd.h"

#include <bit>
#include <cmath>
#include <cstdint>

/// In f32 these vectorise, which the C library's functions do not.
namespace samebits::eager {

/// For x <= 0 or NaN.
SAMEBITS_KERNEL double exponential(double x) {
  return std::exp(x);
}

/// Within about an ulp; what would be a denormal is 0.
SAMEBITS_KERNEL float exponential(float x) {
  // The sum rounds x / ln 2 to an integer n in its last bits. Then e^x = 2^n e^r, with r at most ln 2 / 2.
  constexpr float shifter = 0x1.8p23F;
  const float shifted = std::fma(x, 0x1.715476p0F, shifter);
  const float n = shifted - shifter;
  const float r = std::fma(n, 0x1.05c610p-29F, std::fma(n, -0x1.62e430p-1F, x));
  float series = 1.0F / 5040;
#pragma GCC unroll 7
  for (const float coefficient : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = std::fma(series, r, coefficient);
  const float result = series * std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
  return x < -87.0F ? 0.0F : result;
}

/// Within about two ulps.
SAMEBITS_KERNEL float hyperbolicTangent(float x) {
  const float square = x * x;
  float series = -1382.0F / 155925;
#pragma GCC unroll 4
  for (const float coefficient : {62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3})
    series = std::fma(series, square, coefficient);
  // Near zero, 1 - e would cancel.
  const float e = exponential(-2 * std::abs(x));
  return std::copysign(square < 0.125F ? std::fma(x * square, series, x) : (1 - e) / (1 + e), x);
}

} // namespace samebits::eager
