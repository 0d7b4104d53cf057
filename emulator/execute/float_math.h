// Float functions as the vector ALU defines them. They use only IEEE operations, never the host's exp or log,
// so they give the same bits everywhere. The hardware's transcendentals are good to 1 ULP and their exact
// bits are not published; these are at least as accurate.
#pragma once

#include "emulator/execute/lanes.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace samebits::emulator {

template <typename T> inline constexpr T infinityOf = std::numeric_limits<T>::infinity();
template <typename T> inline constexpr T nanOf = std::numeric_limits<T>::quiet_NaN();

template <typename T> SAMEBITS_INLINE inline bool isTiny(T x) {
  return std::fabs(x) < std::numeric_limits<T>::min();
}
SAMEBITS_INLINE inline float flushed(float x) {
  return isTiny(x) ? std::copysign(0.0F, x) : x;
}

/// A NaN loses to a number, and -0 is below +0.
template <typename T> SAMEBITS_INLINE inline T maxNumber(T a, T b) {
  return a > b || std::isnan(b) || (a == b && std::signbit(b)) ? a : b;
}
template <typename T> SAMEBITS_INLINE inline T minNumber(T a, T b) {
  return a < b || std::isnan(b) || (a == b && std::signbit(a)) ? a : b;
}

template <size_t Count>
SAMEBITS_INLINE inline double polynomial(double x, const std::array<double, Count>& terms) {
  double sum = terms[Count - 1];
#pragma GCC unroll 16
  for (size_t i = Count - 1; i > 0; --i)
    sum = std::fma(sum, x, terms[i - 1]);
  return sum;
}

/// The Taylor terms scale^n / n! for n = first, first + step, ..., with alternating signs if the step is 2.
template <size_t Count> constexpr std::array<double, Count> taylorTerms(double scale, int first, int step) {
  std::array<double, Count> terms{};
  double term = 1;
  for (int n = 0, i = 0; i < static_cast<int>(Count); term *= scale / ++n)
    if (n == first + i * step) {
      terms[i] = step == 2 && i % 2 ? -term : term;
      ++i;
    }
  return terms;
}

SAMEBITS_INLINE inline float exp2Of(float x) {
  constexpr auto terms = taylorTerms<9>(std::numbers::ln2, 0, 1);
  const float bounded = x > -127.0F ? std::min(x, 128.0F) : -127.0F;
  const float whole = std::nearbyint(bounded);
  const auto fraction = static_cast<float>(polynomial(bounded - whole, terms));
  const uint32_t bits =
      std::bit_cast<uint32_t>(fraction) + (static_cast<uint32_t>(static_cast<int32_t>(whole)) << 23);
  return x < -126.0F ? 0 : x >= 128.0F ? infinityOf<float> : x == x ? std::bit_cast<float>(bits) : x;
}

SAMEBITS_INLINE inline float log2Of(float x) {
  constexpr std::array<double, 7> atanhTerms{1.0, 1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9, 1.0 / 11, 1.0 / 13};
  constexpr uint32_t rootOfHalf = 0x3f3504f3;
  const auto exponent = static_cast<int32_t>(std::bit_cast<uint32_t>(x) - rootOfHalf) >> 23;
  const double mantissa =
      std::bit_cast<float>(std::bit_cast<uint32_t>(x) - (static_cast<uint32_t>(exponent) << 23));
  const double ratio = (mantissa - 1) / (mantissa + 1);
  const double result = exponent + 2 * std::numbers::log2e * ratio * polynomial(ratio * ratio, atanhTerms);
  return isTiny(x)               ? -infinityOf<float>
         : x < 0                 ? nanOf<float>
         : x < infinityOf<float> ? static_cast<float>(result)
                                 : x;
}

/// sin(2 pi turns).
SAMEBITS_INLINE inline float sineOfTurns(double turns) {
  constexpr auto terms = taylorTerms<9>(2 * std::numbers::pi, 1, 2);
  const double half = turns - std::nearbyint(turns);
  const double quarter = std::fabs(half) > 0.25 ? std::copysign(0.5, half) - half : half;
  return turns == 0 ? static_cast<float>(turns)
                    : static_cast<float>(quarter * polynomial(quarter * quarter, terms));
}

template <typename Integer, typename T> SAMEBITS_INLINE inline Integer saturatingCast(T x) {
  using Limits = std::numeric_limits<Integer>;
  return std::isnan(x) ? 0 : static_cast<Integer>(std::clamp<double>(x, Limits::min(), Limits::max()));
}

/// Rounds to f32 such that a second rounding, to a narrower type, gives what a single one would.
inline float roundToOdd(double x) {
  const auto nearest = static_cast<float>(x);
  if (nearest == x || !std::isfinite(nearest))
    return nearest;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - (std::fabs(nearest) > std::fabs(x))) | 1);
}

/// The bit of v_cmp_class that describes a float with these fields.
template <int ExponentBits, int FractionBits> uint32_t classBitOf(uint64_t bits) {
  const uint64_t fraction = bits & ((1ULL << FractionBits) - 1);
  const uint64_t exponent = bits >> FractionBits & ((1U << ExponentBits) - 1);
  const bool isLargest = exponent == (1U << ExponentBits) - 1;
  if (isLargest && fraction != 0)
    return 1U << (fraction >> (FractionBits - 1));
  const int rank = isLargest ? 3 : exponent != 0 ? 2 : fraction != 0;
  return 1U << (bits >> (ExponentBits + FractionBits) & 1 ? 5 - rank : 6 + rank);
}

} // namespace samebits::emulator
