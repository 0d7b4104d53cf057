#include "frontend/read_node.h"

#include "frontend/limits.h"
#include "frontend/operands.h"
#include "frontend/read_expr.h"
#include "support/spelling.h"

namespace samebits::inline frontend {
namespace {

Node readLinear(const Json& object, GraphScope& scope) {
  const Fields fields(scope, object, "a linear node", {"op", "input", "weight", "bias", "out"});
  LinearNode node{.input = fields.tensor("input"),
                  .weight = fields.tensor("weight"),
                  .bias = fields.optionalTensor("bias"),
                  .where = scope.at(object)};
  const NodeOperands operands(scope, fields);
  operands.requireFloat("input");
  operands.requireSameType("weight", "input");
  operands.requireLayout("weight", "[N, K]");
  std::vector<Dim> shape = operands["input"].shape;
  if (shape.empty())
    failAt(fields.at("input"), "'input' must have a shape [..., K], but {} has rank 0",
           quote(operands["input"].name));
  operands.require({"weight", 1}, ShapeRule::Kind::Equal, {"input", static_cast<int>(shape.size()) - 1},
                   "inner size");
  if (node.bias) {
    operands.requireFloat("bias");
    operands.requireLayout("bias", "[N]");
    operands.require({"bias", 0}, ShapeRule::Kind::Equal, {"weight", 0}, "length");
  }
  shape.back() = operands["weight"].shape[0];
  node.out = scope.defineTensor(fields.get("out"), {.dtype = operands["input"].dtype, .shape = shape});
  return node;
}

Node readMap(const Json& object, GraphScope& scope) {
  const Fields fields(scope, object, "a map node", {"op", "expr", "shape", "dtype", "out"});
  TensorDecl out{.dtype = fields.dtype(), .shape = fields.shape(false)};
  if (isFp8(out.dtype))
    failAt(fields.at("dtype"), "only an input can be fp8");
  MapNode node{.where = scope.at(object)};
  node.expr = readExpr(fields.get("expr"), ExprContext::elementsOf(out), scope, &node.split);
  node.out = scope.defineTensor(fields.get("out"), std::move(out));
  return node;
}

Node readReduce(const Json& object, GraphScope& scope) {
  const Fields fields(scope, object, "a reduce node", {"op", "kind", "expr", "shape", "over", "out"});
  const std::string& kind = fields.get("kind", Json::Kind::String).text;
  if (kind != "sum" && kind != "max")
    failAt(fields.at("kind"), "unknown kind {} (the kinds are sum and max)", quote(kind));
  TensorDecl out{.shape = fields.shape(false)};
  if (std::ssize(out.shape) == limits::rank)
    failAt(fields.at("shape"), "with the axis of 'over', the rank is over the limit of {}", limits::rank);
  ExprContext context = ExprContext::elementsOf(out);
  ++context.rank;
  ReduceNode node{.kind = kind == "sum" ? ReduceNode::Kind::Sum : ReduceNode::Kind::Max,
                  .length = fields.extent("over"),
                  .expr = readExpr(fields.get("expr"), context, scope),
                  .where = scope.at(object)};
  node.out = scope.defineTensor(fields.get("out"), std::move(out));
  return node;
}

} // namespace

Node readNode(const Json& object, GraphScope& scope) {
  requireKind(scope, object, Json::Kind::Object, "a node");
  const Json* op = object.find("op");
  if (!op)
    failAt(scope.at(object), "this node is missing the key 'op': attention, linear, map or reduce");
  requireKind(scope, *op, Json::Kind::String, "'op'");
  if (op->text == "attention")
    return readAttention(object, scope);
  if (op->text == "linear")
    return readLinear(object, scope);
  if (op->text == "map")
    return readMap(object, scope);
  if (op->text == "reduce")
    return readReduce(object, scope);
  failAt(scope.at(*op), "unknown op {} (the ops are attention, linear, map and reduce){}", quote(op->text),
         suggestSpelling(op->text, {"attention", "linear", "map", "reduce"}));
}

} // namespace samebits::inline frontend
