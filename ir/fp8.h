#pragma once

#include "ir/halves.h"

#include <cmath>

// 8-bit floats at wave level, where four of them travel as one i32.
namespace samebits::inline ir {

inline bool isFp8(Type element) {
  return element.isFloat(8);
}

/// The forms whose one NaN takes the place of -0.
inline bool isFnuz(Type element) {
  return isa<mlir::Float8E4M3FNUZType, mlir::Float8E5M2FNUZType>(element);
}

inline int mantissaBitsOf(Type element) {
  return static_cast<int>(cast<mlir::FloatType>(element).getFPMantissaWidth()) - 1;
}

/// The lowest byte of a word as f32, without the hardware's help.
inline Scalar widenByte(Type element, Scalar word) {
  Emitter& emit = word.emitter();
  if (isa<mlir::Float8E5M2Type>(element))
    return widenHalf(emit.getF16Type(), word << 8, 0);
  const int mantissaBits = mantissaBitsOf(element);
  const int bias = (1 << (6 - mantissaBits)) - (isFnuz(element) ? 0 : 1);
  const Scalar bits = (word & 0x7f) << (23 - mantissaBits) | (word & 0x80) << 24;
  // The product rebiases the exponent, and normalises a denormal.
  return choose(isFnuz(element) ? eq(word & 0xff, 0x80) : eq(word & 0x7f, 0x7f), NAN,
                bits.bitcast(emit.getF32Type()) * std::ldexp(1.0, 127 - bias));
}

} // namespace samebits::inline ir
