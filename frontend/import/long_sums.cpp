#include "frontend/import/long_sums.h"

#include "frontend/limits.h"

#include <algorithm>
#include <map>
#include <optional>

namespace samebits {
namespace {

/// A shorter sum is cheaper unrolled than in a launch of its own.
constexpr size_t shortestLongSum = 32;

/// Works on a pool of nodes that starts as the expression, and in which an operand may follow its user.
class Splitter {
public:
  Splitter(const Expr& expr, int rank) : pool(expr.nodes), result(std::ssize(pool) - 1), rank(rank) {}

  SplitExpr run(int firstTensor) {
    SplitExpr split;
    for (const auto& [root, found] : findSums()) {
      LongSum sum{.length = found.length, .term = extract(found.term)};
      renumberIndices(sum);
      std::vector<int> indices(sum.axes.size());
      std::ranges::transform(sum.axes, indices.begin(), [&, at = root](int axis) { return index(axis, at); });
      pool[root].op = ExprOp::Load;
      pool[root].operands = indices;
      pool[root].integer = firstTensor + std::ssize(split.sums);
      split.sums.push_back(std::move(sum));
    }
    split.rest = split.sums.empty() ? Expr{{pool.begin(), pool.begin() + result + 1}} : extract(result);
    return split;
  }

private:
  struct Found {
    int term = 0;
    int64_t length = 0;
  };

  int add(ExprNode node) {
    pool.push_back(std::move(node));
    return static_cast<int>(pool.size()) - 1;
  }

  int index(int axis, int at) {
    return add({ExprOp::Index, ScalarType::Int, {}, axis, 0, pool[at].line, pool[at].column});
  }

  /// Outer sums come first, so that an inner one which varies with their counter stays inside their term.
  std::map<int, Found> findSums() {
    std::map<int, Found> sums;
    isNeeded.assign(pool.size(), false);
    isNeeded[result] = true;
    for (int root = result; root >= 0; --root) {
      if (!isNeeded[root])
        continue;
      const std::vector<int> terms = termsOf(root);
      generalised.clear();
      const std::optional<int> term = terms.size() >= shortestLongSum ? generalise(terms, 0) : std::nullopt;
      if (term)
        sums[root] = {*term, std::ssize(terms)};
      else
        for (const int operand : terms.size() > 1 ? terms : pool[root].operands)
          isNeeded[operand] = true;
    }
    return sums;
  }

  /// The additions of one `sum` all have its place in the file.
  std::vector<int> termsOf(int root) const {
    const auto isLink = [&](const ExprNode& node) {
      return node.op == ExprOp::Add && node.type == ScalarType::Float && node.line == pool[root].line &&
             node.column == pool[root].column;
    };
    std::vector<int> terms;
    int rest = root;
    for (; isLink(pool[rest]); rest = pool[rest].operands[0])
      terms.push_back(pool[rest].operands[1]);
    terms.push_back(rest);
    std::ranges::reverse(terms);
    return terms;
  }

  /// A node that equals `steps[n]` when the counter is n, if there is one.
  std::optional<int> generalise(const std::vector<int>& steps, int depth) {
    if (std::ranges::count(steps, steps[0]) == std::ssize(steps)) {
      isNeeded[steps[0]] = true;
      return steps[0];
    }
    if (const auto known = generalised.find(steps); known != generalised.end())
      return known->second;
    if (depth > limits::expressionNesting)
      return std::nullopt;
    return generalised[steps] = pool[steps[0]].op == ExprOp::Constant ? generaliseConstants(steps)
                                                                      : generaliseOps(steps, depth);
  }

  std::optional<int> generaliseOps(const std::vector<int>& steps, int depth) {
    ExprNode node = pool[steps[0]];
    if (!std::ranges::all_of(steps, [&](int step) {
          return pool[step].op == node.op && pool[step].type == node.type &&
                 pool[step].integer == node.integer;
        }))
      return std::nullopt;
    std::vector<int> operands(steps.size());
    for (size_t i = 0; i < node.operands.size(); ++i) {
      std::ranges::transform(steps, operands.begin(), [&](int step) { return pool[step].operands[i]; });
      const std::optional<int> operand = generalise(operands, depth + 1);
      if (!operand)
        return std::nullopt;
      node.operands[i] = *operand;
    }
    return add(node);
  }

  /// The reader folds a cast or a negation of the counter into it.
  std::optional<int> generaliseConstants(const std::vector<int>& steps) {
    const ExprNode first = pool[steps[0]];
    const auto counts = [&](int64_t sign) {
      int64_t n = 0;
      return std::ranges::all_of(steps, [&](int step) {
        const ExprNode& node = pool[step];
        const int64_t expected = sign * n++;
        return node.op == ExprOp::Constant && node.type == first.type &&
               (node.type == ScalarType::Float ? node.real == expected : node.integer == expected);
      });
    };
    const auto apply = [&](ExprOp op, ScalarType type, int operand) {
      return add({op, type, {operand}, 0, 0, first.line, first.column});
    };
    if (!counts(1) && !counts(-1))
      return std::nullopt;
    const int counter = index(rank, steps[0]);
    const int value = counts(1) ? counter : apply(ExprOp::Neg, ScalarType::Int, counter);
    return first.type == ScalarType::Float ? apply(ExprOp::Cast, ScalarType::Float, value) : value;
  }

  /// What `root` needs, operands first. A chain can be too long to recurse over.
  Expr extract(int root) const {
    Expr expr;
    std::map<int, int> copies;
    for (std::vector<int> stack{root}; !stack.empty();) {
      ExprNode node = pool[stack.back()];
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

  void renumberIndices(LongSum& sum) const {
    for (int axis = 0; axis < rank; ++axis)
      if (std::ranges::any_of(sum.term.nodes, [&](const ExprNode& node) {
            return node.op == ExprOp::Index && node.integer == axis;
          }))
        sum.axes.push_back(axis);
    for (ExprNode& node : sum.term.nodes)
      if (node.op == ExprOp::Index)
        node.integer = std::ranges::find(sum.axes, node.integer) - sum.axes.begin();
  }

  std::vector<ExprNode> pool;
  int result;
  int rank; ///< Also the number of the index that stands for the counter.
  std::vector<bool> isNeeded;
  std::map<std::vector<int>, std::optional<int>> generalised;
};

} // namespace

SplitExpr splitLongSums(const Expr& expr, int rank, int firstTensor) {
  return Splitter(expr, rank).run(firstTensor);
}

} // namespace samebits
