#include "runtime/eager/lane_ops.h"

#include "runtime/eager/exponential.h"
#include "support/dtype.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace samebits::eager {
namespace {

int64_t floorDivide(int64_t a, int64_t b) {
  if (b == 0 || b == -1) // The lowest integer over -1 would trap.
    return static_cast<int64_t>(static_cast<uint64_t>(a) * b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

int64_t floorModulo(int64_t a, int64_t b) {
  return b == 0 ? 0 : static_cast<int64_t>(a - static_cast<uint64_t>(floorDivide(a, b)) * b);
}

double floorModulo(double a, double b) {
  const double rest = b == 0 ? 0 : std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

uint64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1)
    return 0;
  uint64_t result = 1;
  uint64_t square = base;
  for (uint64_t bits = exponent; bits != 0; bits >>= 1, square *= square)
    if (bits & 1)
      result *= square;
  return result;
}

int64_t truncate(double x) {
  if (std::isnan(x))
    return 0;
  return x >= 0x1p63 ? std::numeric_limits<int64_t>::max() : static_cast<int64_t>(std::max(x, -0x1p63));
}

double minimum(double a, double b) {
  return a < b || std::isnan(a) ? a : b;
}
double maximum(double a, double b) {
  return a > b || std::isnan(a) ? a : b;
}

template <typename Result, typename Function, typename... Operands>
SAMEBITS_KERNEL void each(int count, Result* __restrict result, Function function,
                          const Operands*... operands) {
  for (int i = 0; i < count; ++i)
    result[i] = static_cast<Result>(function(operands[i]...));
}

SAMEBITS_KERNEL void applyToIntegers(ExprOp op, bool isBool, const OperandLanes* x, int64_t* out, int n) {
  using Signed = int64_t;
  using Wrapping = uint64_t;
  const int64_t* a = (*x)[0].integers;
  const int64_t* b = (*x)[1].integers;
  const int64_t* c = (*x)[2].integers;
  switch (op) {
  case ExprOp::Neg: return each(n, out, [](Wrapping p) { return -p; }, a);
  case ExprOp::Abs: return each(n, out, [](Wrapping p) { return p >> 63 ? -p : p; }, a);
  case ExprOp::Add: return each(n, out, [](Wrapping p, Wrapping q) { return p + q; }, a, b);
  case ExprOp::Sub: return each(n, out, [](Wrapping p, Wrapping q) { return p - q; }, a, b);
  case ExprOp::Mul: return each(n, out, [](Wrapping p, Wrapping q) { return p * q; }, a, b);
  case ExprOp::FloorDiv: return each(n, out, floorDivide, a, b);
  case ExprOp::Mod: return each(n, out, [](Signed p, Signed q) { return floorModulo(p, q); }, a, b);
  case ExprOp::Pow: return each(n, out, power, a, b);
  case ExprOp::Min: return each(n, out, [](Signed p, Signed q) { return std::min(p, q); }, a, b);
  case ExprOp::Max: return each(n, out, [](Signed p, Signed q) { return std::max(p, q); }, a, b);
  case ExprOp::Clamp:
    return each(n, out, [](Signed p, Signed q, Signed r) { return std::min(std::max(p, q), r); }, a, b, c);
  case ExprOp::Not: return each(n, out, [all = isBool ? 1 : -1](Signed p) { return p ^ all; }, a);
  case ExprOp::And: return each(n, out, [](Signed p, Signed q) { return p & q; }, a, b);
  case ExprOp::Or: return each(n, out, [](Signed p, Signed q) { return p | q; }, a, b);
  case ExprOp::Xor: return each(n, out, [](Signed p, Signed q) { return p ^ q; }, a, b);
  case ExprOp::ShiftLeft:
    return each(n, out, [](Wrapping p, Wrapping q) { return q < 64 ? p << q : 0; }, a, b);
  case ExprOp::ShiftRight:
    return each(n, out, [](Signed p, Wrapping q) { return p >> std::min<Wrapping>(q, 63); }, a, b);
  case ExprOp::Select: return each(n, out, [](Signed p, Signed q, Signed r) { return p ? q : r; }, a, b, c);
  default: fail(ErrorKind::Internal, "op {} does not apply to integers", static_cast<int>(op));
  }
}

template <typename T> SAMEBITS_KERNEL void compare(ExprOp op, const T* a, const T* b, int64_t* out, int n) {
  switch (op) {
  case ExprOp::Less: return each(n, out, [](T p, T q) { return p < q; }, a, b);
  case ExprOp::LessEqual: return each(n, out, [](T p, T q) { return p <= q; }, a, b);
  case ExprOp::Greater: return each(n, out, [](T p, T q) { return p > q; }, a, b);
  case ExprOp::GreaterEqual: return each(n, out, [](T p, T q) { return p >= q; }, a, b);
  case ExprOp::Equal: return each(n, out, [](T p, T q) { return p == q; }, a, b);
  default: return each(n, out, [](T p, T q) { return p != q; }, a, b);
  }
}

void applyFunction(ExprOp op, const double* a, double* out, int n) {
  switch (op) {
  case ExprOp::Exp: return each(n, out, [](double p) { return std::exp(p); }, a);
  case ExprOp::Exp2: return each(n, out, [](double p) { return std::exp2(p); }, a);
  case ExprOp::Log: return each(n, out, [](double p) { return std::log(p); }, a);
  case ExprOp::Log2: return each(n, out, [](double p) { return std::log2(p); }, a);
  case ExprOp::Log1p: return each(n, out, [](double p) { return std::log1p(p); }, a);
  case ExprOp::Tanh: return each(n, out, [](double p) { return std::tanh(p); }, a);
  case ExprOp::Sigmoid: return each(n, out, [](double p) { return 1 / (1 + std::exp(-p)); }, a);
  case ExprOp::Erf: return each(n, out, [](double p) { return std::erf(p); }, a);
  case ExprOp::Sqrt: return each(n, out, [](double p) { return std::sqrt(p); }, a);
  case ExprOp::Rsqrt: return each(n, out, [](double p) { return 1 / std::sqrt(p); }, a);
  case ExprOp::Sin: return each(n, out, [](double p) { return std::sin(p); }, a);
  case ExprOp::Cos: return each(n, out, [](double p) { return std::cos(p); }, a);
  case ExprOp::Atan: return each(n, out, [](double p) { return std::atan(p); }, a);
  case ExprOp::Floor: return each(n, out, [](double p) { return std::floor(p); }, a);
  case ExprOp::Ceil: return each(n, out, [](double p) { return std::ceil(p); }, a);
  case ExprOp::WithGradient: return each(n, out, [](double p) { return p; }, a);
  case ExprOp::RoundToBf16:
    return each(n, out, [](double p) { return bf16ToFloat(floatToBf16(static_cast<float>(p))); }, a);
  case ExprOp::RoundToF16:
    return each(n, out, [](double p) { return f16ToFloat(floatToF16(static_cast<float>(p))); }, a);
  default: fail(ErrorKind::Internal, "op {} does not apply to floats", static_cast<int>(op));
  }
}

SAMEBITS_KERNEL void applyToReals(ExprOp op, const OperandLanes* x, double* out, int n, bool narrow) {
  const double* a = (*x)[0].reals;
  const double* b = (*x)[1].reals;
  const double* c = (*x)[2].reals;
  if (op == ExprOp::Tanh && narrow) { // A soft cap takes it of every score.
    for (int i = 0; i < n; ++i)
      out[i] = hyperbolicTangent(static_cast<float>(a[i]));
    return;
  }
  const auto floorOfQuotient = [=](double p, double q) {
    return q == 0 ? 0 : std::floor(narrow ? static_cast<float>(p / q) : p / q);
  };
  switch (op) {
  case ExprOp::Neg: return each(n, out, [](double p) { return -p; }, a);
  case ExprOp::Abs: return each(n, out, [](double p) { return std::abs(p); }, a);
  case ExprOp::Add: return each(n, out, [](double p, double q) { return p + q; }, a, b);
  case ExprOp::Sub: return each(n, out, [](double p, double q) { return p - q; }, a, b);
  case ExprOp::Mul: return each(n, out, [](double p, double q) { return p * q; }, a, b);
  case ExprOp::Div: return each(n, out, [](double p, double q) { return p / q; }, a, b);
  case ExprOp::FloorDiv: return each(n, out, floorOfQuotient, a, b);
  case ExprOp::Mod: return each(n, out, [](double p, double q) { return floorModulo(p, q); }, a, b);
  case ExprOp::Pow: return each(n, out, [](double p, double q) { return std::pow(p, q); }, a, b);
  case ExprOp::Min: return each(n, out, minimum, a, b);
  case ExprOp::Max: return each(n, out, maximum, a, b);
  case ExprOp::Clamp:
    return each(n, out, [](double p, double q, double r) { return minimum(maximum(p, q), r); }, a, b, c);
  case ExprOp::Select:
    return each(n, out, [](int64_t p, double q, double r) { return p ? q : r; }, (*x)[0].integers, b, c);
  default: return applyFunction(op, a, out, n);
  }
}

SAMEBITS_KERNEL void cast(ScalarType type, Lanes from, Lanes to, int n, bool narrow) {
  if (isReal(type) && from.reals)
    each(n, to.reals, [=](double p) { return narrow ? static_cast<float>(p) : p; }, from.reals);
  else if (narrow)
    each(n, to.reals, [](int64_t p) { return static_cast<float>(p); }, from.integers);
  else if (isReal(type))
    each(n, to.reals, [](int64_t p) { return p; }, from.integers);
  else if (from.reals)
    each(
        n, to.integers, [=](double p) { return type == ScalarType::Bool ? p != 0 : truncate(p); },
        from.reals);
  else
    each(n, to.integers, [](int64_t p) { return p != 0; }, from.integers);
}

SAMEBITS_KERNEL void apply(const ExprNode* node, const OperandLanes* x, Lanes result, int n, bool narrow) {
  const bool isComparison = node->op >= ExprOp::Less && node->op <= ExprOp::NotEqual;
  if (node->op == ExprOp::Cast) {
    cast(node->type, (*x)[0], result, n, narrow);
  } else if (isComparison && (*x)[0].reals) {
    compare(node->op, (*x)[0].reals, (*x)[1].reals, result.integers, n);
  } else if (isComparison) {
    compare(node->op, (*x)[0].integers, (*x)[1].integers, result.integers, n);
  } else if (!isReal(node->type)) {
    applyToIntegers(node->op, node->type == ScalarType::Bool, x, result.integers, n);
  } else {
    applyToReals(node->op, x, result.reals, n, narrow);
    // Doubles have over twice the digits, so arithmetic rounded twice is still that of f32.
    for (int i = 0; narrow && i < n; ++i)
      result.reals[i] = static_cast<float>(result.reals[i]);
  }
}

/// 1 if `a` beats `b`, and half for a tie.
double share(double a, double b) {
  return a == b ? 0.5 : !(a < b);
}

} // namespace

void applyOp(const ExprNode& node, const OperandLanes& operands, Lanes result, int count, bool narrow) {
  vectorised<apply>(&node, &operands, result, count, narrow);
}

double partialDerivative(ExprOp op, int which, const std::array<double, 3>& operands, double result) {
  const auto [a, b, c] = operands;
  const bool first = which == 0;
  switch (op) {
  case ExprOp::Neg: return -1;
  case ExprOp::Abs: return (a > 0) - (a < 0);
  case ExprOp::Cast:
  case ExprOp::RoundToBf16:
  case ExprOp::RoundToF16:
  case ExprOp::Add: return 1;
  case ExprOp::WithGradient: return first ? 0 : 1;
  case ExprOp::Sub: return first ? 1 : -1;
  case ExprOp::Mul: return first ? b : a;
  case ExprOp::Div: return first ? 1 / b : -result / b;
  case ExprOp::Mod: return b == 0 ? 0 : first ? 1 : -std::round((a - result) / b);
  case ExprOp::Pow:
    if (first)
      return b == 0 ? 0 : b * std::pow(a, b - 1);
    return a == 0 && b >= 0 ? 0 : result * std::log(a);
  case ExprOp::Min: return first ? share(b, a) : share(a, b);
  case ExprOp::Max: return first ? share(a, b) : share(b, a);
  case ExprOp::Clamp: return which == (a > c || b > c ? 2 : a < b ? 1 : 0);
  case ExprOp::Exp: return result;
  case ExprOp::Exp2: return result * std::numbers::ln2;
  case ExprOp::Log: return 1 / a;
  case ExprOp::Log2: return std::numbers::log2e / a;
  case ExprOp::Log1p: return 1 / (1 + a);
  case ExprOp::Tanh: return 1 - result * result;
  case ExprOp::Sigmoid: return result * (1 - result);
  case ExprOp::Erf: return 2 * std::numbers::inv_sqrtpi * std::exp(-a * a);
  case ExprOp::Sqrt: return 0.5 / result;
  case ExprOp::Rsqrt: return -0.5 * result * result * result;
  case ExprOp::Sin: return std::cos(a);
  case ExprOp::Cos: return -std::sin(a);
  case ExprOp::Atan: return 1 / (1 + a * a);
  default: return 0; // Steps: floor, ceil and floor division.
  }
}

} // namespace samebits::eager
