#include "frontend/operands.h"

#include "support/spelling.h"

#include <algorithm>

namespace samebits::inline frontend {

void NodeOperands::requireLayout(std::string_view key, std::string_view layout) const {
  const TensorDecl& tensor = (*this)[key];
  const auto rank = std::ranges::count(layout, ',') + 1;
  if (std::ssize(tensor.shape) != rank)
    failAt(fields.at(key), "'{}' must have rank {}, as {}, but {} has shape {}", key, rank, layout,
           quote(tensor.name), describeShape(scope.graph, tensor.shape));
}

void NodeOperands::requireFloat(std::string_view key) const {
  if (widen((*this)[key].dtype) != ScalarType::Float || isFp8((*this)[key].dtype))
    failOnType(key, "bf16, f16 or f32");
}

void NodeOperands::requireType(std::string_view key, DType type) const {
  if ((*this)[key].dtype != type)
    failOnType(key, nameOf(type));
}

void NodeOperands::requireSameType(std::string_view key, std::string_view like) const {
  if ((*this)[key].dtype != (*this)[like].dtype)
    failOnType(key, fmt::format("{}, like '{}'", nameOf((*this)[like].dtype), like));
}

void NodeOperands::require(Axis first, ShapeRule::Kind kind, Axis second, std::string_view subject,
                           int64_t factor) const {
  using enum ShapeRule::Kind;
  const auto find = [&](Axis axis) {
    return ShapeRule::Axis{(axis.in ? *axis.in : fields).tensor(axis.key), axis.axis};
  };
  const ShapeRule rule{kind, find(first), find(second), subject, fields.at(first.key), factor};
  const Dim a = scope.graph.tensors[rule.first.tensor].shape[first.axis];
  const Dim b = scope.graph.tensors[rule.second.tensor].shape[second.axis];
  if (a.isLiteral() && b.isLiteral())
    checkShapeRule(scope.graph, rule, a.literal, b.literal);
  else if (a == b && kind == OneMore)
    failAt(rule.where, "'{}' needs one entry more than '{}' has rows, so they cannot share the size {}",
           first.key, second.key, quote(scope.graph.sizes[a.size].name));
  else if (a != b || kind == NotEmpty)
    scope.graph.shapeRules.push_back(rule);
}

void NodeOperands::failOnType(std::string_view key, std::string_view wanted) const {
  failAt(fields.at(key), "the dtype of '{}' must be {}, but {} is {}", key, wanted, quote((*this)[key].name),
         nameOf((*this)[key].dtype));
}

} // namespace samebits::inline frontend
