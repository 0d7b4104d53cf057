// In `q_idx >= kv_idx and valid[b, kv_idx] and doc[q_idx] == doc[kv_idx]`, the first term says nothing, the
// second filters the keys, and the third gives both sides their document ids. A term such as
// `kv_idx >= start[b]` gives a first key directly.
//
// A prefill and a decoded token must agree on the origin, so a window never counts: neither one that moves
// with the query, nor one that is measured from a length.

#include "frontend/origins.h"

#include "frontend/expr_copy.h"

#include <algorithm>
#include <set>

namespace samebits::inline frontend {
namespace {

using enum ExprOp;

/// Shorter runs of a quotient are blocks of a pattern, and a pass for each would cost too much.
constexpr int64_t shortestChunk = 16;

/// A value of the mask that must be true, or must be false.
struct Term {
  int node = 0;
  bool holds = true;

  auto operator<=>(const Term&) const = default;
};

std::set<Term> termsOf(const Expr& mask) {
  std::set<Term> terms;
  // Operands come before their users, so each node is taken once.
  for (std::set<Term> open{{static_cast<int>(mask.nodes.size()) - 1}}; !open.empty();) {
    const auto [index, holds] = open.extract(std::prev(open.end())).value();
    const ExprNode& node = mask.nodes[index];
    const auto isConstant = [&](int operand, bool value) {
      const ExprNode& each = mask.nodes[node.operands[operand]];
      return each.op == Constant && (each.integer != 0) == value;
    };
    if (node.op == Not)
      open.insert({node.operands[0], !holds});
    else if (node.op == (holds ? And : Or))
      open.insert({{node.operands[0], holds}, {node.operands[1], holds}});
    else if (node.op == Select && isConstant(2, !holds))
      open.insert({{node.operands[0], true}, {node.operands[1], holds}});
    else if (node.op == Select && isConstant(1, !holds))
      open.insert({{node.operands[0], false}, {node.operands[2], holds}});
    else
      terms.insert({index, holds});
  }
  return terms;
}

/// For each node: how often it adds the key's index, if it is that plus something else.
std::vector<std::optional<int>> keySlopes(const Expr& mask, const std::vector<bool>& byKey) {
  std::vector<std::optional<int>> slopes;
  for (const ExprNode& node : mask.nodes) {
    const auto of = [&](int operand) { return slopes[node.operands[operand]]; };
    std::optional<int> slope;
    if (!byKey[slopes.size()] || node.op == Variable)
      slope = byKey[slopes.size()];
    else if (node.op == Neg && of(0))
      slope = -*of(0);
    else if ((node.op == Add || node.op == Sub) && of(0) && of(1))
      slope = *of(0) + (node.op == Add ? *of(1) : -*of(1));
    slopes.push_back(slope && std::abs(*slope) <= 1 ? slope : std::nullopt);
  }
  return slopes;
}

class Search {
public:
  explicit Search(const Expr& mask)
      : mask(mask), byQuery(computedFrom(mask, ModVariable::QueryIndex)),
        byKey(computedFrom(mask, ModVariable::KeyIndex)), byHead(computedFrom(mask, ModVariable::Head)),
        byLength(computedFrom(mask,
                              [](const ExprNode& node) {
                                return node.op == Size || isVariable(node, ModVariable::QueryLength) ||
                                       isVariable(node, ModVariable::KeyLength);
                              })),
        byLoad(computedFrom(mask, [](const ExprNode& node) { return node.op == Load; })),
        byLoadOfQuery(computedFrom(mask,
                                   [&](const ExprNode& node) {
                                     return node.op == Load && std::ranges::any_of(node.operands, [&](int x) {
                                              return byQuery[x];
                                            });
                                   })),
        slopes(keySlopes(mask, byKey)), values(copyExpr(builder, mask)),
        atFirstKey(copyExpr(builder, mask, [&](const ExprNode& node) {
          return isVariable(node, ModVariable::KeyIndex) ? std::optional(builder.integer(0, {}))
                                                         : std::nullopt;
        })) {}

  Origins run() {
    for (const Term term : termsOf(mask))
      if (byKey[term.node] && !byHead[term.node] && !takeBound(term) && !takeIds(term))
        takeFilter(term);
    Origins origins{.encloses = true};
    if (firstKey)
      origins.firstKey = builder.finish(*firstKey);
    if (ids)
      origins.queryId = builder.finish(builder.cast(values[ids->query], ScalarType::Int));
    if (ids || filter) {
      const int id = ids ? builder.cast(values[ids->key], ScalarType::Int) : builder.integer(0, {});
      origins.keyId =
          builder.finish(filter ? builder.select(*filter, id, builder.integer(INT64_MIN, {}), {}) : id);
    }
    return origins;
  }

private:
  struct Ids {
    int query = 0;
    int key = 0;
  };

  /// Returns whether the term compares the key's index with something, be that a first key or not.
  bool takeBound(Term term) {
    const ExprNode& node = mask.nodes[term.node];
    const bool isLess = node.op == Less || node.op == LessEqual;
    if (!isLess && node.op != Greater && node.op != GreaterEqual)
      return false;
    const bool leftIsLarger = isLess != term.holds;
    const int larger = node.operands[leftIsLarger ? 0 : 1];
    const int smaller = node.operands[leftIsLarger ? 1 : 0];
    if (mask.nodes[larger].type != ScalarType::Int || !slopes[larger] || !slopes[smaller])
      return false;
    const bool isWindow = byQuery[term.node] ? !byLoadOfQuery[term.node] : byLength[term.node];
    if (*slopes[larger] - *slopes[smaller] != 1 || isWindow)
      return true;
    const bool isStrict = (node.op == Less || node.op == Greater) == term.holds;
    const int gap = builder.add(Sub, ScalarType::Int, {atFirstKey[smaller], atFirstKey[larger]}, {});
    // A gap below zero may have wrapped.
    const int bound = builder.select(
        builder.compare(Less, atFirstKey[smaller], atFirstKey[larger], {}), builder.integer(0, {}),
        builder.add(Add, ScalarType::Int, {gap, builder.integer(isStrict, {})}, {}), {});
    firstKey = firstKey ? builder.add(Max, ScalarType::Int, {*firstKey, bound}, {}) : bound;
    return true;
  }

  bool takeIds(Term term) {
    const ExprNode& node = mask.nodes[term.node];
    if (node.op != (term.holds ? Equal : NotEqual))
      return false;
    const int keySide = byKey[node.operands[1]];
    const Ids found{node.operands[1 - keySide], node.operands[keySide]};
    if (!byQuery[found.query] || byKey[found.query] || byQuery[found.key])
      return false;
    // Chunks may lie within documents, which then count.
    if (isChunk(found.key) ? !ids : byLoad[found.key] && (!ids || isChunk(ids->key)))
      ids = found;
    return true;
  }

  bool isChunk(int id) const {
    const ExprNode& node = mask.nodes[id];
    if (node.op != FloorDiv || slopes[node.operands[0]] != 1)
      return false;
    const ExprNode& divisor = mask.nodes[node.operands[1]];
    return divisor.op != Constant || divisor.integer >= shortestChunk;
  }

  void takeFilter(Term term) {
    if (byQuery[term.node] || !byLoad[term.node])
      return;
    const int kept =
        term.holds ? values[term.node] : builder.add(Not, ScalarType::Bool, {values[term.node]}, {});
    filter = filter ? builder.add(And, ScalarType::Bool, {*filter, kept}, {}) : kept;
  }

  const Expr& mask;
  std::vector<bool> byQuery;
  std::vector<bool> byKey;
  std::vector<bool> byHead;
  std::vector<bool> byLength;
  std::vector<bool> byLoad;
  std::vector<bool> byLoadOfQuery;
  std::vector<std::optional<int>> slopes;
  ExprBuilder builder;
  std::vector<int> values;
  std::vector<int> atFirstKey;
  std::optional<int> firstKey;
  std::optional<int> filter;
  std::optional<Ids> ids;
};

} // namespace

Origins findOrigins(const Expr& mask) {
  return Search(mask).run();
}

} // namespace samebits::inline frontend
