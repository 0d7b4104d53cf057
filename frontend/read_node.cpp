#include "frontend/read_node.h"

#include "frontend/limits.h"
#include "frontend/operands.h"
#include "frontend/read_expr.h"
#include "support/spelling.h"

namespace samebits::inline frontend {
namespace {

void requireGroups(const Fields& fields, const NodeOperands& operands) {
  const bool hasOffsets = fields.optionalTensor("offsets").has_value();
  operands.requireLayout("weight", "[G, N, K]");
  operands.requireLayout("input", hasOffsets ? "[T, K]" : "[G, M, K]");
  if (hasOffsets) {
    operands.requireType("offsets", DType::I32);
    operands.requireLayout("offsets", "[G]");
  }
  operands.require({hasOffsets ? "offsets" : "input", 0}, ShapeRule::Kind::Equal, {"weight", 0},
                   "number of groups");
  if (fields.optionalTensor("bias"))
    failAt(fields.at("bias"), "a weight with groups takes no bias; add it in a map");
}

Node readLinear(const Json& object, GraphScope& scope) {
  const Fields fields(scope, object, "a linear node",
                      {"op", "input", "weight", "bias", "offsets", "parts", "dtype", "out"});
  LinearNode node{.input = fields.tensor("input"),
                  .weight = fields.tensor("weight"),
                  .bias = fields.optionalTensor("bias"),
                  .offsets = fields.optionalTensor("offsets"),
                  .where = scope.at(object)};
  const NodeOperands operands(scope, fields);
  operands.requireFloat("input");
  operands.requireSameType("weight", "input");
  const int rowAxis = node.offsets || operands["weight"].shape.size() == 3;
  if (rowAxis)
    requireGroups(fields, operands);
  else
    operands.requireLayout("weight", "[N, K]");
  TensorDecl out{.dtype = fields.find("dtype") ? fields.dtype() : operands["input"].dtype,
                 .shape = operands["input"].shape};
  if (out.shape.empty())
    failAt(fields.at("input"), "'input' must have a shape [..., K], but {} has rank 0",
           quote(operands["input"].name));
  if (out.dtype != DType::F32 && out.dtype != operands["input"].dtype)
    failAt(fields.at("dtype"), "a linear node's 'dtype' must be f32 or that of its input, not {}",
           nameOf(out.dtype));
  operands.require({"weight", rowAxis + 1}, ShapeRule::Kind::Equal,
                   {"input", static_cast<int>(out.shape.size()) - 1}, "inner size");
  if (node.bias) {
    operands.requireFloat("bias");
    operands.requireLayout("bias", "[N]");
    operands.require({"bias", 0}, ShapeRule::Kind::Equal, {"weight", 0}, "length");
  }
  if (const Json* parts = fields.find("parts")) {
    const int64_t count = readCount(scope, *parts, "'parts'");
    if (count < 1 || count > LinearNode::mostParts)
      failAt(fields.at("parts"), "'parts' must be from 1 to {}, not {}", LinearNode::mostParts, count);
    node.parts = static_cast<int>(count);
  }
  out.shape.back() = operands["weight"].shape[rowAxis];
  node.out = scope.defineTensor(fields.get("out"), std::move(out));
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
