#pragma once

#include "runtime/eager/matrix.h"
#include "runtime/eager/simd.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

/// Kernels over one row of a tile of scores. Counts are padded, and the padding holds -inf.
namespace samebits::eager {

template <typename Real> inline constexpr Real minusInfinity = -std::numeric_limits<Real>::infinity();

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

/// The state of one row of an online softmax.
template <typename Real> struct RunningSoftmax {
  Real maximum = minusInfinity<Real>;
  Real sum = 0;

  /// What scores are measured from. While all are -inf, subtracting the maximum would give NaN.
  SAMEBITS_KERNEL Real origin() const { return maximum == minusInfinity<Real> ? 0 : maximum; }
};

/// Turns scores into weights against the new maximum, and rescales the `width` sums that use the old one.
template <typename Real>
SAMEBITS_KERNEL void advanceSoftmax(RunningSoftmax<Real>* state, Real* scores, int count, Real* sums,
                                    int width) {
  const Real oldMaximum = state->maximum;
  std::array<Real, vectorWidth> partial;
  partial.fill(oldMaximum);
  for (int i = 0; i < count; i += vectorWidth)
    for (int lane = 0; lane < vectorWidth; ++lane)
      partial[lane] = scores[i + lane] > partial[lane] ? scores[i + lane] : partial[lane];
  for (const Real candidate : partial)
    state->maximum = candidate > state->maximum ? candidate : state->maximum;
  const Real origin = state->origin();
  if (state->maximum != oldMaximum) {
    const Real factor = exponential(oldMaximum - origin);
    state->sum *= factor;
    for (int i = 0; i < width; ++i)
      sums[i] *= factor;
  }
  for (int i = 0; i < count; ++i)
    scores[i] = exponential(scores[i] - origin);
  partial.fill(0);
  for (int i = 0; i < count; i += vectorWidth)
    for (int lane = 0; lane < vectorWidth; ++lane)
      partial[lane] += scores[i + lane];
#pragma GCC unroll 4
  for (int half = vectorWidth / 2; half > 0; half /= 2)
    for (int lane = 0; lane < half; ++lane)
      partial[lane] += partial[lane + half];
  state->sum += partial[0];
}

/// Turns scores into probabilities, and the probabilities' gradients into the scores'.
template <typename Real>
SAMEBITS_KERNEL void differentiateSoftmax(RunningSoftmax<Real> state, Real baseline, Real* __restrict scores,
                                          Real* __restrict gradients, int count) {
  const Real origin = state.origin();
  for (int i = 0; i < count; ++i) {
    const Real probability = exponential(scores[i] - origin) / state.sum;
    const Real gradient = probability * (gradients[i] - baseline);
    const bool masked = scores[i] == minusInfinity<Real>;
    gradients[i] = masked ? 0 : gradient;
    scores[i] = masked ? 0 : probability;
  }
}

} // namespace samebits::eager
