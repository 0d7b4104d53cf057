#pragma once

#include "support/error.h"

#include <cstdint>
#include <vector>

namespace samebits::inline frontend {

/// In the order of promotion. A Float computes in f32, a Double in f64, and an Int in 64 bits, wrapping.
enum class ScalarType : uint8_t { Bool, Int, Float, Double };

inline bool isReal(ScalarType type) {
  return type >= ScalarType::Float;
}

/// What a mod may name. `Score` is the one float.
enum class ModVariable : uint8_t { Score, Batch, Head, QueryIndex, KeyIndex, QueryLength, KeyLength };

/// Unless a comment says otherwise, all operands have the type of the result.
enum class ExprOp : uint8_t {
  Constant, ///< `integer` (Bool, Int) or `real` (Float, Double).
  Variable, ///< The ModVariable `integer`.
  Index,    ///< `i<integer>` of a map or a fill.
  Size,     ///< Graph::sizes[`integer`].
  Load,     ///< Graph::tensors[`integer`], one Int operand an axis. Negatives wrap once; outside is 0.
  Cast,     ///< From any other type. To Int truncates and saturates, NaN giving 0; to Bool is `!= 0`.

  // Int, Float or Double.
  Neg,
  Abs, ///< The derivative at 0 is 0.
  Add,
  Sub,
  Mul,
  FloorDiv, ///< A zero divisor gives 0. For floats, floor(a / b).
  Mod,      ///< A zero divisor gives 0. The result has the divisor's sign.
  Pow,      ///< For integers, a negative exponent gives 0 unless the base is 1 or -1.
  Min,      ///< NaN wins. A tie shares the gradient equally.
  Max,
  Clamp, ///< min(max(x, low), high). The gradient goes to x on the bounds too.

  // Bool or Int.
  Not,
  And,
  Or,
  Xor,

  // Int. A count outside 0 to 63 shifts every bit out.
  ShiftLeft,
  ShiftRight,

  // Bool, from two Ints, Floats or Doubles.
  Less,
  LessEqual,
  Greater,
  GreaterEqual,
  Equal,
  NotEqual,

  Select, ///< (Bool, then, else). The side not taken adds nothing to a gradient, even a NaN.

  // Float or Double.
  Div,
  Exp,
  Exp2,
  Log,
  Log2,
  Log1p,
  Tanh,
  Sigmoid,
  Erf,
  Sqrt,
  Rsqrt,
  Sin,
  Cos,
  Atan,
  Floor,
  Ceil,
  WithGradient, ///< The value of the first operand. The gradient goes to the second.

  // Float. To the nearest value of the type, with a derivative of 1.
  RoundToBf16,
  RoundToF16,
};

struct ExprNode {
  ExprOp op = ExprOp::Constant;
  ScalarType type = ScalarType::Int;
  std::vector<int> operands; ///< Indices of earlier nodes.
  int64_t integer = 0;
  double real = 0;
  int line = 0; ///< In Graph::file.
  int column = 0;
};

/// A typed expression: names resolved, casts explicit, reductions unrolled, nothing unused.
/// The last node is the result.
struct Expr {
  std::vector<ExprNode> nodes;
};

/// A sum that has left a map's expression, to be computed once for each index that it depends on.
struct LongSum {
  std::vector<int> axes; ///< Those of the map that it depends on.
  int64_t length = 0;
  Expr term; ///< Its indices are `axes`, numbered from 0, and then the counter.
};

/// A map's expression with its long sums kept as loops. Sum n is loaded as the tensor ~n.
struct SplitExpr {
  std::vector<LongSum> sums; ///< A term may load the sums before it.
  Expr rest;
};

} // namespace samebits::inline frontend
