#include "frontend/read_node.h"

#include "frontend/fields.h"
#include "frontend/limits.h"
#include "frontend/read_expr.h"
#include "support/spelling.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace samebits {
namespace {

using Kind = ShapeRule::Kind;

/// Checks a node's operands, which it finds by their keys.
class Operands {
public:
  struct Axis {
    std::string_view key;
    int axis = 0;
  };

  Operands(GraphScope& scope, const Fields& fields) : scope(scope), fields(fields) {}

  const TensorDecl& operator[](std::string_view key) const { return scope.graph.tensors[fields.tensor(key)]; }
  Dim operator[](Axis axis) const { return (*this)[axis.key].shape[axis.axis]; }

  /// `layout` lists the axes, as in "[B, H, Lq, D]".
  void requireLayout(std::string_view key, std::string_view layout) const {
    const TensorDecl& tensor = (*this)[key];
    const auto rank = std::ranges::count(layout, ',') + 1;
    if (std::ssize(tensor.shape) != rank)
      failAt(fields.at(key), "'{}' must have rank {}, as {}, but {} has shape {}", key, rank, layout,
             quote(tensor.name), describeShape(scope.graph, tensor.shape));
  }

  void requireFloat(std::string_view key) const {
    if (widen((*this)[key].dtype) != ScalarType::Float)
      failOnType(key, "bf16, f16 or f32");
  }

  void requireType(std::string_view key, DType type) const {
    if ((*this)[key].dtype != type)
      failOnType(key, nameOf(type));
  }

  void requireSameType(std::string_view key, std::string_view like) const {
    if ((*this)[key].dtype != (*this)[like].dtype)
      failOnType(key, fmt::format("{}, like '{}'", nameOf((*this)[like].dtype), like));
  }

  /// Checks the rule now if the extents are known, and otherwise leaves it for the launch.
  void require(Axis first, Kind kind, Axis second, std::string_view subject) const {
    const ShapeRule rule{kind,
                         {fields.tensor(first.key), first.axis},
                         {fields.tensor(second.key), second.axis},
                         subject,
                         fields.at(first.key)};
    const Dim a = (*this)[first];
    const Dim b = (*this)[second];
    if (a.isLiteral() && b.isLiteral())
      checkShapeRule(scope.graph, rule, a.literal, b.literal);
    else if (a == b && kind == Kind::OneMore)
      failAt(rule.where, "'{}' needs one entry more than '{}' has rows, so they cannot share the size {}",
             first.key, second.key, quote(scope.graph.sizes[a.size].name));
    else if (a != b || kind == Kind::NotEmpty)
      scope.graph.shapeRules.push_back(rule);
  }

private:
  [[noreturn]] void failOnType(std::string_view key, std::string_view wanted) const {
    failAt(fields.at(key), "the dtype of '{}' must be {}, but {} is {}", key, wanted,
           quote((*this)[key].name), nameOf((*this)[key].dtype));
  }

  GraphScope& scope;
  const Fields& fields;
};

void checkStorageKeys(const Fields& fields) {
  const auto requireWith = [&](std::string_view key, std::string_view other) {
    if (fields.find(key) && !fields.find(other))
      failAt(fields.at(key), "'{}' needs '{}' too", key, other);
  };
  if (fields.find("cu_seqlens_kv") && fields.find("page_table"))
    failAt(fields.at("cu_seqlens_kv"), "keys are packed ('cu_seqlens_kv') or paged ('page_table'), not both");
  requireWith("page_table", "kv_lens");
  requireWith("kv_lens", "page_table");
  requireWith("cu_seqlens_kv", "cu_seqlens_q");
  if (!fields.find("page_table"))
    requireWith("cu_seqlens_q", "cu_seqlens_kv");
}

void checkAttentionTypes(const AttentionNode& node, const Fields& fields, const Operands& operands) {
  operands.requireFloat("query");
  operands.requireSameType("key", "query");
  operands.requireSameType("value", "query");
  operands.requireLayout("query", node.cuSeqlensQ ? "[T, H, D] when packed" : "[B, H, Lq, D]");
  for (const std::string_view key : {"key", "value"})
    operands.requireLayout(key, node.pageTable     ? "[pages, page size, Hkv, D] when paged"
                                : node.cuSeqlensKv ? "[T, Hkv, D] when packed"
                                                   : "[B, Hkv, Lkv, D]");
  for (const std::string_view key : {"query", "key", "value"}) {
    const Dim size = operands[key].shape.back();
    if (!size.isLiteral() || size.literal < 1 || size.literal > limits::headSize)
      failAt(fields.at(key), "the head size (last axis) of {} must be a literal from 1 to {}, not {}",
             quote(operands[key].name), limits::headSize,
             size.isLiteral() ? std::to_string(size.literal) : "a named size");
  }
  for (const auto& [key, layout] : {std::pair{"cu_seqlens_q", "[B+1]"},
                                    {"cu_seqlens_kv", "[B+1]"},
                                    {"page_table", "[B, P]"},
                                    {"kv_lens", "[B]"},
                                    {"sinks", "[H]"}})
    if (fields.find(key)) {
      operands.requireType(key, key == std::string_view("sinks") ? DType::F32 : DType::I32);
      operands.requireLayout(key, layout);
    }
}

void checkAttentionShapes(const AttentionNode& node, const Operands& operands) {
  const int keyRank = node.cuSeqlensKv ? 3 : 4;
  const int headAxis = node.pageTable ? 2 : 1;
  operands.require({"key", keyRank - 1}, Kind::Equal, {"query", node.cuSeqlensQ ? 2 : 3}, "head size");
  operands.require({"key", headAxis}, Kind::Divides, {"query", 1}, "number of heads");
  operands.require({"value", headAxis}, Kind::Equal, {"key", headAxis}, "number of heads");
  if (node.sinks)
    operands.require({"sinks", 0}, Kind::Equal, {"query", 1}, "number of heads");
  if (node.pageTable) {
    operands.require({"value", 0}, Kind::Equal, {"key", 0}, "number of pages");
    operands.require({"value", 1}, Kind::Equal, {"key", 1}, "page size");
    operands.require({"kv_lens", 0}, Kind::Equal, {"page_table", 0}, "batch size");
    if (node.cuSeqlensQ)
      operands.require({"cu_seqlens_q", 0}, Kind::OneMore, {"page_table", 0}, "length");
    else
      operands.require({"page_table", 0}, Kind::Equal, {"query", 0}, "batch size");
  } else if (node.cuSeqlensKv) {
    operands.require({"value", 0}, Kind::Equal, {"key", 0}, "length");
    operands.require({"cu_seqlens_q", 0}, Kind::NotEmpty, {"cu_seqlens_q", 0}, "length");
    operands.require({"cu_seqlens_kv", 0}, Kind::Equal, {"cu_seqlens_q", 0}, "length");
  } else {
    operands.require({"key", 0}, Kind::EqualOrOne, {"query", 0}, "batch size");
    operands.require({"value", 0}, Kind::Equal, {"key", 0}, "batch size");
    operands.require({"value", 2}, Kind::Equal, {"key", 2}, "length");
  }
}

Node readAttention(const Json& object, GraphScope& scope) {
  const Fields fields(scope, object, "an attention node",
                      {"op", "query", "key", "value", "out", "lse", "scale", "score_mod", "mask_mod", "sinks",
                       "cu_seqlens_q", "cu_seqlens_kv", "page_table", "kv_lens"});
  AttentionNode node{.query = fields.tensor("query"),
                     .key = fields.tensor("key"),
                     .value = fields.tensor("value"),
                     .sinks = fields.optionalTensor("sinks"),
                     .cuSeqlensQ = fields.optionalTensor("cu_seqlens_q"),
                     .cuSeqlensKv = fields.optionalTensor("cu_seqlens_kv"),
                     .pageTable = fields.optionalTensor("page_table"),
                     .kvLens = fields.optionalTensor("kv_lens"),
                     .where = scope.at(object)};
  const Operands operands(scope, fields);
  checkStorageKeys(fields);
  checkAttentionTypes(node, fields, operands);
  checkAttentionShapes(node, operands);

  std::vector<Dim> shape = operands["query"].shape;
  node.scale = fields.find("scale") ? fields.number("scale")
                                    : 1 / std::sqrt(static_cast<double>(shape.back().literal));
  if (std::abs(node.scale) > std::numeric_limits<float>::max())
    failAt(fields.at("scale"), "'scale' is beyond the range of f32");
  if (const Json* source = fields.find("score_mod"))
    node.scoreMod = readExpr(*source, ExprContext::scoreMod(), scope);
  if (const Json* source = fields.find("mask_mod"))
    node.maskMod = readExpr(*source, ExprContext::maskMod(), scope);

  shape.back() = operands["value"].shape.back();
  node.out = scope.defineTensor(fields.get("out"), {.dtype = operands["query"].dtype, .shape = shape});
  shape.pop_back();
  if (node.cuSeqlensQ)
    std::swap(shape[0], shape[1]);
  if (const Json* name = fields.find("lse"))
    node.lse = scope.defineTensor(*name, {.dtype = DType::F32, .shape = shape});
  return node;
}

Node readLinear(const Json& object, GraphScope& scope) {
  const Fields fields(scope, object, "a linear node", {"op", "input", "weight", "bias", "out"});
  LinearNode node{.input = fields.tensor("input"),
                  .weight = fields.tensor("weight"),
                  .bias = fields.optionalTensor("bias"),
                  .where = scope.at(object)};
  const Operands operands(scope, fields);
  operands.requireFloat("input");
  operands.requireSameType("weight", "input");
  operands.requireLayout("weight", "[N, K]");
  std::vector<Dim> shape = operands["input"].shape;
  if (shape.empty())
    failAt(fields.at("input"), "'input' must have a shape [..., K], but {} has rank 0",
           quote(operands["input"].name));
  operands.require({"weight", 1}, Kind::Equal, {"input", static_cast<int>(shape.size()) - 1}, "inner size");
  if (node.bias) {
    operands.requireFloat("bias");
    operands.requireLayout("bias", "[N]");
    operands.require({"bias", 0}, Kind::Equal, {"weight", 0}, "length");
  }
  shape.back() = operands["weight"].shape[0];
  node.out = scope.defineTensor(fields.get("out"), {.dtype = operands["input"].dtype, .shape = shape});
  return node;
}

Node readMap(const Json& object, GraphScope& scope) {
  const Fields fields(scope, object, "a map node", {"op", "expr", "shape", "dtype", "out"});
  TensorDecl out{.dtype = fields.dtype(), .shape = fields.shape(false)};
  MapNode node{.expr = readExpr(fields.get("expr"), ExprContext::elementsOf(out), scope),
               .where = scope.at(object)};
  node.out = scope.defineTensor(fields.get("out"), std::move(out));
  return node;
}

} // namespace

Node readNode(const Json& object, GraphScope& scope) {
  requireKind(scope, object, Json::Kind::Object, "a node");
  const Json* op = object.find("op");
  if (!op)
    failAt(scope.at(object), "this node is missing the key 'op': attention, linear or map");
  requireKind(scope, *op, Json::Kind::String, "'op'");
  if (op->text == "attention")
    return readAttention(object, scope);
  if (op->text == "linear")
    return readLinear(object, scope);
  if (op->text == "map")
    return readMap(object, scope);
  failAt(scope.at(*op), "unknown op {} (the ops are attention, linear and map){}", quote(op->text),
         suggestSpelling(op->text, {"attention", "linear", "map"}));
}

} // namespace samebits
