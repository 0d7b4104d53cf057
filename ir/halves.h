#pragma once

#include "ir/emitter.h"
#include "ir/wave.h"

// 16-bit floats at wave level, where two of them travel as one i32.
namespace samebits::inline ir {

inline bool isShortFloat(Type element) {
  return element.isBF16() || element.isF16();
}

/// Rounds two f32 to nearest-even.
inline Scalar roundPair(Type element, Scalar low, Scalar high) {
  return element.isBF16() ? low.emitter().emit<wave::RoundBf16Op>(low, high)
                          : low.emitter().emit<wave::RoundF16Op>(low, high);
}

/// Half 0 or 1 of a word, as f32.
inline Scalar widenHalf(Type element, Scalar word, int half) {
  if (element.isBF16())
    return (half ? word & ~0xffff : word << 16).bitcast(word.emitter().getF32Type());
  return word.emitter().emit<wave::WidenF16Op>(shiftRightUnsigned(word, 16 * half));
}

} // namespace samebits::inline ir
