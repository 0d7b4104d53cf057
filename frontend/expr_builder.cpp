#include "frontend/expr_builder.h"

#include <algorithm>
#include <bit>

namespace samebits::inline frontend {

int ExprBuilder::intern(ExprNode node) {
  const auto [entry, isNew] = known.try_emplace(
      {node.op, node.type, node.integer, std::bit_cast<uint64_t>(node.real), node.operands}, nodes.size());
  if (isNew) {
    signs.push_back(signsOf(node));
    nodes.push_back(std::move(node));
  }
  return entry->second;
}

ExprBuilder::Signs ExprBuilder::signsOf(const ExprNode& node) const {
  const Signs a = node.operands.empty() ? Signs{} : signs[node.operands.front()];
  const Signs b = node.operands.empty() ? Signs{} : signs[node.operands.back()];
  if (node.type != ScalarType::Int)
    return {isReal(node.type), true};
  switch (node.op) {
  case ExprOp::Constant: return {node.integer < 0, node.integer > 0};
  case ExprOp::Variable:
  case ExprOp::Index:
  case ExprOp::Size:
  case ExprOp::Abs: return {false, true};
  case ExprOp::Cast: return a;
  case ExprOp::Mod: return b;
  case ExprOp::Neg: return {a.positive, a.negative};
  case ExprOp::Add: return {a.negative || b.negative, a.positive || b.positive};
  case ExprOp::Sub: return {a.negative || b.positive, a.positive || b.negative};
  case ExprOp::Mul:
  case ExprOp::FloorDiv:
    return {(a.negative && b.positive) || (a.positive && b.negative),
            (a.positive && b.positive) || (a.negative && b.negative)};
  default: return {};
  }
}

int ExprBuilder::add(ExprOp op, ScalarType type, std::vector<int> operands, const Token& at,
                     int64_t integer) {
  return intern({op, type, std::move(operands), integer, 0, at.line, at.column});
}

int ExprBuilder::real(double value, const Token& at, ScalarType type) {
  return intern({ExprOp::Constant, type, {}, 0, value, at.line, at.column});
}

int ExprBuilder::cast(int value, ScalarType type) {
  const ExprNode node = nodes[value];
  const Token at{.line = node.line, .column = node.column};
  if (node.type == type)
    return value;
  // A literal that meets an f64 keeps all its digits.
  if (node.op == ExprOp::Constant && isReal(node.type) && isReal(type))
    return real(node.real, at, type);
  if (node.op != ExprOp::Constant || isReal(node.type))
    return add(ExprOp::Cast, type, {value}, at);
  if (isReal(type))
    return real(static_cast<double>(node.integer), at, type);
  return type == ScalarType::Bool ? boolean(node.integer != 0, at) : integer(node.integer, at);
}

int ExprBuilder::negate(int value, const Token& at) {
  const ExprNode& node = nodes[value];
  if (node.op != ExprOp::Constant)
    return promoted(ExprOp::Neg, {value}, ScalarType::Int, at);
  if (isReal(node.type))
    return real(-node.real, at, node.type);
  return integer(static_cast<int64_t>(-static_cast<uint64_t>(node.integer)), at);
}

int ExprBuilder::promoted(ExprOp op, std::vector<int> operands, ScalarType least, const Token& at) {
  for (const int operand : operands)
    least = std::max(least, typeOf(operand));
  for (int& operand : operands)
    operand = cast(operand, least);
  return add(op, least, std::move(operands), at);
}

int ExprBuilder::compare(ExprOp op, int left, int right, const Token& at) {
  const ScalarType type = std::max({typeOf(left), typeOf(right), ScalarType::Int});
  return add(op, ScalarType::Bool, {cast(left, type), cast(right, type)}, at);
}

int ExprBuilder::select(int condition, int ifTrue, int ifFalse, const Token& at) {
  const ScalarType type = std::max(typeOf(ifTrue), typeOf(ifFalse));
  return add(ExprOp::Select, type,
             {cast(condition, ScalarType::Bool), cast(ifTrue, type), cast(ifFalse, type)}, at);
}

Expr ExprBuilder::finish(int result) const {
  std::vector<bool> needed(result + 1);
  needed[result] = true;
  for (int value = result; value >= 0; --value)
    if (needed[value])
      for (const int operand : nodes[value].operands)
        needed[operand] = true;
  Expr expr;
  std::vector<int> renumbered(result + 1);
  for (int value = 0; value <= result; ++value) {
    if (!needed[value])
      continue;
    renumbered[value] = static_cast<int>(expr.nodes.size());
    for (int& operand : expr.nodes.emplace_back(nodes[value]).operands)
      operand = renumbered[operand];
  }
  return expr;
}

} // namespace samebits::inline frontend
