#pragma once

#include "frontend/expr.h"
#include "frontend/tokens.h"

#include <map>
#include <tuple>

namespace samebits::inline frontend {

/// Appends nodes to an Expr, sharing equal ones. A value is the index of its node.
class ExprBuilder {
public:
  int add(ExprOp op, ScalarType type, std::vector<int> operands, const Token& at, int64_t integer = 0);
  int integer(int64_t value, const Token& at) {
    return add(ExprOp::Constant, ScalarType::Int, {}, at, value);
  }
  int boolean(bool value, const Token& at) { return add(ExprOp::Constant, ScalarType::Bool, {}, at, value); }
  int real(double value, const Token& at, ScalarType type = ScalarType::Float);
  int cast(int value, ScalarType type);
  int negate(int value, const Token& at);

  /// Casts the operands to the widest of their types and `least`, which is also the type of the result.
  int promoted(ExprOp op, std::vector<int> operands, ScalarType least, const Token& at);
  int compare(ExprOp op, int left, int right, const Token& at);
  int select(int condition, int ifTrue, int ifFalse, const Token& at);

  ScalarType typeOf(int value) const { return nodes[value].type; }
  /// Whether an integer can be negative and, by its form alone, cannot be positive.
  bool isNegated(int value) const { return signs[value].negative && !signs[value].positive; }

  const std::vector<ExprNode>& all() const { return nodes; }
  /// The nodes that `result` needs.
  Expr finish(int result) const;

private:
  /// The signs that a value may take, overflow aside.
  struct Signs {
    bool negative = true;
    bool positive = true;
  };

  int intern(ExprNode node);
  Signs signsOf(const ExprNode& node) const;

  std::vector<ExprNode> nodes;
  std::vector<Signs> signs;
  std::map<std::tuple<ExprOp, ScalarType, int64_t, uint64_t, std::vector<int>>, int> known;
};

} // namespace samebits::inline frontend
