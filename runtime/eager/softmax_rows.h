#pragma once

#include "runtime/eager/exponential.h"
#include "runtime/eager/matrix.h"

#include <array>
#include <limits>

/// Kernels over one row of a tile of scores. Counts are padded, and the padding holds -inf.
namespace samebits::eager {

template <typename Real> inline constexpr Real minusInfinity = -std::numeric_limits<Real>::infinity();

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
