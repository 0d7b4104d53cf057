#pragma once

#include "frontend/expr_builder.h"

#include <functional>
#include <optional>

// Making one expression out of another.
namespace samebits::inline frontend {

/// May give another value for a node, whose operands are already values of the builder.
using ReplaceNode = std::function<std::optional<int>(const ExprNode&)>;

/// Copies `expr` into `builder`, and returns the value there of each of its nodes.
std::vector<int> copyExpr(ExprBuilder& builder, const Expr& expr, const ReplaceNode& replace = {});

/// For each node: whether it is a source, or is computed from one.
std::vector<bool> computedFrom(const Expr& expr, const std::function<bool(const ExprNode&)>& isSource);

inline bool isVariable(const ExprNode& node, ModVariable which) {
  return node.op == ExprOp::Variable && node.integer == static_cast<int64_t>(which);
}

inline std::vector<bool> computedFrom(const Expr& expr, ModVariable which) {
  return computedFrom(expr, [&](const ExprNode& node) { return isVariable(node, which); });
}

} // namespace samebits::inline frontend
