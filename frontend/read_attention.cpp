#include "frontend/expr_copy.h"
#include "frontend/limits.h"
#include "frontend/operands.h"
#include "frontend/origins.h"
#include "frontend/read_expr.h"
#include "frontend/read_node.h"
#include "frontend/read_weighting.h"
#include "support/spelling.h"

#include <cmath>
#include <limits>

namespace samebits::inline frontend {
namespace {

using Kind = ShapeRule::Kind;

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

void checkAttentionTypes(const AttentionNode& node, const Fields& fields, const NodeOperands& operands) {
  operands.requireFloat("query");
  if (isFp8(operands["key"].dtype) != isFp8(operands["value"].dtype))
    failAt(fields.at("value"), "key and value must both be fp8, or neither, but they are {} and {}",
           nameOf(operands["key"].dtype), nameOf(operands["value"].dtype));
  for (const std::string_view key : {"key", "value"})
    if (!isFp8(operands[key].dtype))
      operands.requireSameType(key, "query");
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

void checkAttentionShapes(const AttentionNode& node, const NodeOperands& operands) {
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

void readScale(AttentionNode& node, const Fields& fields, const NodeOperands& operands) {
  const Json* scale = fields.find("scale");
  if (scale && scale->kind == Json::Kind::String) {
    node.scaleInput = fields.tensor("scale");
    operands.requireType("scale", DType::F32);
    if (!operands["scale"].onHost)
      failAt(fields.at("scale"), "'scale' must be a number, or name an input with \"host\": true");
    return;
  }
  node.scale = scale ? fields.number("scale")
                     : 1 / std::sqrt(static_cast<double>(operands["query"].shape.back().literal));
  if (std::abs(node.scale) > std::numeric_limits<float>::max())
    failAt(fields.at("scale"), "'scale' is beyond the range of f32");
}

Blocks readBlocks(const Fields& node, GraphScope& scope) {
  if (node.find("cu_seqlens_q"))
    failAt(node.at("blocks"), "'blocks' needs a dense query, not a packed one");
  const Fields fields(scope, node.get("blocks"), "'blocks'",
                      {"size", "counts", "indices", "full_counts", "full_indices"});
  const NodeOperands operands(scope, fields);
  Blocks blocks;
  const std::vector<Json>& size = fields.get("size", Json::Kind::Array).items;
  for (size_t side = 0; side < blocks.size.size(); ++side) {
    blocks.size[side] =
        size.size() == blocks.size.size() ? readCount(scope, size[side], "a block's size") : 0;
    if (blocks.size[side] < 1 || blocks.size[side] > limits::blockSize)
      failAt(fields.at("size"), "'size' must list a block's queries and keys, each from 1 to {}",
             limits::blockSize);
  }
  const auto readList = [&](std::string_view counts, std::string_view indices) {
    for (const auto& [key, layout] :
         {std::pair(counts, "[B, H, rows]"), {indices, "[B, H, rows, entries]"}}) {
      operands.requireType(key, DType::I32);
      operands.requireLayout(key, layout);
      for (const int axis : {0, 1, 2})
        operands.require({key, axis}, Kind::Equal, {"counts", axis}, "extent");
    }
    return BlockList{fields.tensor(counts), fields.tensor(indices)};
  };
  blocks.partial = readList("counts", "indices");
  if (fields.find("full_counts") || fields.find("full_indices"))
    blocks.full = readList("full_counts", "full_indices");
  operands.require({"counts", 0}, Kind::CoversOrOne, {"query", 0, &node}, "batch size");
  operands.require({"counts", 1}, Kind::NotEmpty, {"counts", 1}, "number of heads");
  operands.require({"counts", 2}, Kind::Covers, {"query", 2, &node}, "number of rows", blocks.size[0]);
  return blocks;
}

std::optional<KeyIndices> readKeyIndices(const AttentionNode& node, const Fields& fields, GraphScope& scope) {
  const Json* block = fields.find("key_block");
  if (!fields.find("key_indices")) {
    if (block)
      failAt(fields.at("key_block"), "'key_block' needs 'key_indices' too");
    return std::nullopt;
  }
  if (node.blocks)
    failAt(fields.at("key_indices"), "keys are listed by 'key_indices' or by 'blocks', not both");
  const NodeOperands operands(scope, fields);
  operands.requireType("key_indices", DType::I32);
  operands.requireLayout("key_indices",
                         node.cuSeqlensQ ? "[T, heads, entries] when packed" : "[B, heads, Lq, entries]");
  operands.require({"key_indices", 0}, Kind::Equal, {"query", 0}, node.cuSeqlensQ ? "length" : "batch size");
  operands.require({"key_indices", 1}, Kind::Divides, {"query", 1}, "number of heads");
  if (!node.cuSeqlensQ)
    operands.require({"key_indices", 2}, Kind::Equal, {"query", 2}, "length");
  const KeyIndices lists{fields.tensor("key_indices"), block ? readCount(scope, *block, "'key_block'") : 1};
  if (lists.block < 1 || lists.block > limits::keyBlock)
    failAt(fields.at("key_block"), "'key_block' must be from 1 to {}", limits::keyBlock);
  return lists;
}

Origins readOrigins(const AttentionNode& node, const Fields& fields, GraphScope& scope) {
  const Json* source = fields.find("origin");
  if (!source) {
    Origins origins = node.maskMod ? findOrigins(*node.maskMod) : Origins();
    origins.encloses &= !node.blocks || !node.blocks->full;
    return origins;
  }
  const Expr origin = readExpr(*source, ExprContext::integerOfQuery(), scope);
  for (const ModVariable name : {ModVariable::Head, ModVariable::KeyIndex})
    if (computedFrom(origin, name).back())
      failAt(fields.at("origin"),
             "'origin' belongs to a query in all its heads, so it cannot read h or kv_idx");
  if (origin.nodes.back().op == ExprOp::Constant && origin.nodes.back().integer == 0)
    return {};
  return {.firstKey = origin, .isGiven = true};
}

bool readChecksBounds(const Fields& fields) {
  const std::string bounds = fields.find("bounds") ? fields.get("bounds", Json::Kind::String).text : "zero";
  if (bounds != "zero" && bounds != "error")
    failAt(fields.at("bounds"), "'bounds' must be \"zero\" or \"error\", not {}", quote(bounds));
  return bounds == "error";
}

} // namespace

AttentionNode readAttention(const Json& object, GraphScope& scope) {
  const Fields fields(scope, object, "an attention node",
                      {"op",           "query",         "key",        "value",    "out",
                       "lse",          "scale",         "score_mod",  "mask_mod", "sinks",
                       "cu_seqlens_q", "cu_seqlens_kv", "page_table", "kv_lens",  "blocks",
                       "origin",       "bounds",        "dropout",    "seed",     "key_scale",
                       "value_scale",  "key_indices",   "key_block"});
  AttentionNode node{.query = fields.tensor("query"),
                     .key = fields.tensor("key"),
                     .value = fields.tensor("value"),
                     .sinks = fields.optionalTensor("sinks"),
                     .cuSeqlensQ = fields.optionalTensor("cu_seqlens_q"),
                     .cuSeqlensKv = fields.optionalTensor("cu_seqlens_kv"),
                     .pageTable = fields.optionalTensor("page_table"),
                     .kvLens = fields.optionalTensor("kv_lens"),
                     .where = scope.at(object)};
  const NodeOperands operands(scope, fields);
  checkStorageKeys(fields);
  checkAttentionTypes(node, fields, operands);
  checkAttentionShapes(node, operands);

  readScale(node, fields, operands);
  if (const Json* source = fields.find("score_mod"))
    node.scoreMod = readExpr(*source, ExprContext::scoreMod(), scope);
  if (const Json* source = fields.find("mask_mod"))
    node.maskMod = readExpr(*source, ExprContext::maskMod(), scope);
  if (fields.find("blocks"))
    node.blocks = readBlocks(fields, scope);
  node.origins = readOrigins(node, fields, scope);
  readWeighting(node, fields, scope);
  node.keyIndices = readKeyIndices(node, fields, scope);
  if (node.keyIndices && !node.dropout) // Tiles count from the start of a list.
    node.origins = {};
  node.checksBounds = readChecksBounds(fields);

  std::vector<Dim> shape = operands["query"].shape;
  shape.back() = operands["value"].shape.back();
  node.out = scope.defineTensor(fields.get("out"), {.dtype = operands["query"].dtype, .shape = shape});
  shape.pop_back();
  if (node.cuSeqlensQ)
    std::swap(shape[0], shape[1]);
  if (const Json* name = fields.find("lse"))
    node.lse = scope.defineTensor(*name, {.dtype = DType::F32, .shape = shape});
  return node;
}

} // namespace samebits::inline frontend
