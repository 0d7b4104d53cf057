#include "frontend/long_sums.h"

#include <algorithm>

namespace samebits::inline frontend {
namespace {

/// What `root` needs of `nodes`, operands first. A chain can be too long to recurse over.
Expr extract(const std::vector<ExprNode>& nodes, int root) {
  Expr expr;
  std::map<int, int> copies;
  for (std::vector<int> stack{root}; !stack.empty();) {
    ExprNode node = nodes[stack.back()];
    const auto missing = std::ranges::find_if(node.operands, [&](int x) { return !copies.contains(x); });
    if (missing != node.operands.end()) {
      stack.push_back(*missing);
      continue;
    }
    for (int& operand : node.operands)
      operand = copies.at(operand);
    copies[stack.back()] = static_cast<int>(expr.nodes.size());
    expr.nodes.push_back(std::move(node));
    stack.pop_back();
  }
  return expr;
}

/// A sum that varies with another's counter is not among them: it stays unrolled in that one's term.
std::vector<bool> neededBy(const std::vector<ExprNode>& nodes, int result,
                           const std::map<int, SumLoop>& loops) {
  std::vector<bool> isNeeded(nodes.size());
  for (std::vector<int> stack{result}; !stack.empty();) {
    const int node = stack.back();
    stack.pop_back();
    if (isNeeded[node])
      continue;
    isNeeded[node] = true;
    if (const auto loop = loops.find(node); loop != loops.end())
      stack.push_back(loop->second.term);
    else
      stack.insert(stack.end(), nodes[node].operands.begin(), nodes[node].operands.end());
  }
  return isNeeded;
}

void renumberIndices(LongSum& sum, int rank) {
  for (int axis = 0; axis < rank; ++axis)
    if (std::ranges::any_of(sum.term.nodes, [&](const ExprNode& node) {
          return node.op == ExprOp::Index && node.integer == axis;
        }))
      sum.axes.push_back(axis);
  for (ExprNode& node : sum.term.nodes)
    if (node.op == ExprOp::Index)
      node.integer = std::ranges::find(sum.axes, node.integer) - sum.axes.begin();
}

} // namespace

SplitExpr splitLongSums(std::vector<ExprNode> nodes, int result, const std::map<int, SumLoop>& loops,
                        int rank) {
  const std::vector<bool> isNeeded = neededBy(nodes, result, loops);
  SplitExpr split;
  for (const auto& [root, loop] : loops) {
    if (!isNeeded[root])
      continue;
    LongSum sum{.length = loop.length, .term = extract(nodes, loop.term)};
    renumberIndices(sum, rank);
    const int line = nodes[root].line;
    const int column = nodes[root].column;
    nodes[root] = {ExprOp::Load, ScalarType::Float, {}, ~std::ssize(split.sums), 0, line, column};
    for (const int axis : sum.axes) {
      nodes[root].operands.push_back(static_cast<int>(nodes.size()));
      nodes.push_back({ExprOp::Index, ScalarType::Int, {}, axis, 0, line, column});
    }
    split.sums.push_back(std::move(sum));
  }
  split.rest = extract(nodes, result);
  return split;
}

} // namespace samebits::inline frontend
