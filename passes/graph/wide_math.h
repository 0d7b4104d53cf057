#pragma once

#include "ir/emitter.h"

// The language's functions in f64, from arithmetic alone.
namespace samebits::passes {

/// The value of `op`, which gives an f64 and is no power. Not set if the hardware has the op.
Scalar expandWide(Operation* op, ArrayRef<Scalar> operands);

/// base^exponent for a base that is not negative. The logarithm of the result multiplies the rounding error.
Scalar widePositivePower(Scalar base, Scalar exponent);

} // namespace samebits::passes
