#pragma once

#include "ir/emitter.h"

// Interval arithmetic that is emitted as code, to be run on the bounds of a tile.
namespace samebits::passes {

/// For a bool, `low` is "always true" and `high` is "may be true". A float interval holds no NaN,
/// unless both bounds are that NaN.
struct Interval {
  Scalar low;
  Scalar high;

  static Interval point(Scalar value) { return {value, value}; }
  /// All integers or bools. There is no such interval of floats, so that one is left unset.
  static Interval anything(Emitter& emit, Type type);

  bool isSet() const { return low.isSet(); }
};

/// Whether `boundsOf` follows `op` over whole intervals, and not only where each operand is one point.
bool hasIntervalRule(Operation* op);

/// Bounds on the result of `op` while its operands stay in `operands`.
Interval boundsOf(Emitter& emit, Operation* op, ArrayRef<Interval> operands);

} // namespace samebits::passes
