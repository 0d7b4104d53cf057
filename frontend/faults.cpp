// A fault spreads from a load or a division to all that is computed from it, except through the side of a
// selection that is not taken, and through an `and` or `or` that its other operand decides.

#include "frontend/faults.h"

#include "frontend/expr_copy.h"
#include "support/spelling.h"

#include <algorithm>

namespace samebits::inline frontend {
namespace {

using enum ExprOp;

struct Fault {
  int happens = 0;
  int cause = 0;
};
using MaybeFault = std::optional<Fault>;

class Derivation {
public:
  explicit Derivation(const Graph& graph) : graph(graph) {}

  std::optional<Faults> run(const AttentionNode& node) {
    const auto [kept, inMask] = node.maskMod ? follow(*node.maskMod) : Followed{builder.boolean(true, {})};
    const MaybeFault any =
        either(inMask, node.scoreMod ? onlyIf(kept, follow(*node.scoreMod).fault) : std::nullopt);
    if (!any)
      return std::nullopt;
    faults.happens = builder.finish(any->happens);
    faults.cause = builder.finish(any->cause);
    return faults;
  }

private:
  struct Followed {
    int value = 0;
    MaybeFault fault;
  };

  int logic(ExprOp op, std::vector<int> operands) {
    return builder.add(op, ScalarType::Bool, std::move(operands), {});
  }

  Fault cause(int happens, const std::string& message) {
    const auto known = std::ranges::find(faults.messages, message) - faults.messages.begin();
    if (known == std::ssize(faults.messages))
      faults.messages.push_back(message);
    return {happens, builder.integer(known, {})};
  }

  MaybeFault either(MaybeFault a, MaybeFault b) {
    if (!a || !b || a->happens == b->happens)
      return a ? a : b;
    return Fault{logic(Or, {a->happens, b->happens}), builder.select(a->happens, a->cause, b->cause, {})};
  }

  MaybeFault onlyIf(int condition, MaybeFault a) {
    return a ? MaybeFault({logic(And, {condition, a->happens}), a->cause}) : a;
  }

  MaybeFault outOfRange(const TensorDecl& tensor, const std::vector<int>& indices) {
    MaybeFault found;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      const Dim dim = tensor.shape[axis];
      const int extent = dim.isLiteral() ? builder.integer(dim.literal, {})
                                         : builder.add(Size, ScalarType::Int, {}, {}, dim.size);
      const int outside = logic(Or, {builder.compare(Less, indices[axis], builder.negate(extent, {}), {}),
                                     builder.compare(GreaterEqual, indices[axis], extent, {})});
      found = either(found, cause(outside, fmt::format("an index is out of range for axis {} of {}", axis,
                                                       quote(tensor.name))));
    }
    return found;
  }

  Followed follow(const Expr& expr) {
    const std::vector<int> values = copyExpr(builder, expr);
    const std::vector<bool> byScore = computedFrom(expr, ModVariable::Score);
    const std::vector<bool> byHead = computedFrom(expr, ModVariable::Head);
    std::vector<MaybeFault> found;
    for (const ExprNode& node : expr.nodes) {
      const auto isKnown = [&](int operand) { return !byScore[operand]; };
      const std::vector<int>& x = node.operands;
      MaybeFault fault;
      faults.differByHead |= byHead[found.size()] && !isReal(node.type) && node.op != Variable;
      if (node.op == Select && isKnown(x[0])) {
        fault = either(found[x[0]], either(onlyIf(values[x[0]], found[x[1]]),
                                           onlyIf(logic(Not, {values[x[0]]}), found[x[2]])));
      } else {
        for (const int operand : x)
          fault = either(fault, found[operand]);
      }
      if ((node.op == And || node.op == Or) && node.type == ScalarType::Bool)
        for (const int operand : x)
          if (isKnown(operand)) {
            const int isOpen = node.op == And ? values[operand] : logic(Not, {values[operand]});
            fault = onlyIf(found[operand] ? logic(Or, {isOpen, found[operand]->happens}) : isOpen, fault);
          }
      if (node.op == Load && std::ranges::all_of(x, isKnown)) {
        std::vector<int> indices = x;
        for (int& index : indices)
          index = values[index];
        fault = either(fault, outOfRange(graph.tensors[node.integer], indices));
      } else if ((node.op == FloorDiv || node.op == Mod) && node.type == ScalarType::Int && isKnown(x[1]) &&
                 (expr.nodes[x[1]].op != Constant || expr.nodes[x[1]].integer == 0)) {
        fault = either(fault, cause(builder.compare(Equal, values[x[1]], builder.integer(0, {}), {}),
                                    "an integer is divided by zero"));
      }
      found.push_back(fault);
    }
    return {values.back(), found.back()};
  }

  const Graph& graph;
  ExprBuilder builder;
  Faults faults;
};

} // namespace

std::optional<Faults> faultsOf(const Graph& graph, const AttentionNode& node) {
  return node.checksBounds ? Derivation(graph).run(node) : std::nullopt;
}

} // namespace samebits::inline frontend
