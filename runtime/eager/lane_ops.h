#pragma once

#include "frontend/expr.h"

#include <array>

namespace samebits::eager {

/// How many positions an expression is evaluated at in one go.
inline constexpr int laneCount = 128;

/// A node's values across the lanes. Floats are held as doubles, and bools as integers.
struct Lanes {
  double* reals = nullptr;
  int64_t* integers = nullptr;
};

using OperandLanes = std::array<Lanes, 3>;

/// Applies any op that has operands, other than a load. `narrow` rounds a float result to f32.
void applyOp(const ExprNode& node, const OperandLanes& operands, Lanes result, int count, bool narrow);

/// The derivative of a float op's `result` by its operand `which`, for any op but a load or a select.
double partialDerivative(ExprOp op, int which, const std::array<double, 3>& operands, double result);

} // namespace samebits::eager
