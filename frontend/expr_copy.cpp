#include "frontend/expr_copy.h"

#include <algorithm>

namespace samebits::inline frontend {

std::vector<int> copyExpr(ExprBuilder& builder, const Expr& expr, const ReplaceNode& replace) {
  std::vector<int> values;
  for (ExprNode node : expr.nodes) {
    for (int& operand : node.operands)
      operand = values[operand];
    const Token at{.line = node.line, .column = node.column};
    if (const std::optional<int> other = replace ? replace(node) : std::nullopt)
      values.push_back(*other);
    else if (node.op == ExprOp::Constant && isReal(node.type))
      values.push_back(builder.real(node.real, at, node.type));
    else
      values.push_back(builder.add(node.op, node.type, node.operands, at, node.integer));
  }
  return values;
}

std::vector<bool> computedFrom(const Expr& expr, const std::function<bool(const ExprNode&)>& isSource) {
  std::vector<bool> found;
  found.reserve(expr.nodes.size());
  for (const ExprNode& node : expr.nodes)
    found.push_back(isSource(node) || std::ranges::any_of(node.operands, [&](int x) { return found[x]; }));
  return found;
}

} // namespace samebits::inline frontend
