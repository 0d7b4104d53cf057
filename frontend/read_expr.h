#pragma once

#include "frontend/graph_scope.h"

namespace samebits::inline frontend {

/// Where an expression stands, which decides the names that it sees and the type that it gives.
struct ExprContext {
  enum class Kind : uint8_t { ScoreMod, MaskMod, Elements };

  Kind kind = Kind::Elements;
  ScalarType result = ScalarType::Float;
  int rank = 0; ///< For Elements: how many of i0, i1, ... there are.

  static ExprContext scoreMod() { return {Kind::ScoreMod, ScalarType::Float}; }
  static ExprContext maskMod() { return {Kind::MaskMod, ScalarType::Bool}; }
  static ExprContext integerOfQuery() { return {Kind::MaskMod, ScalarType::Int}; }
  static ExprContext elementsOf(const TensorDecl& tensor) {
    return {Kind::Elements, widen(tensor.dtype), static_cast<int>(tensor.shape.size())};
  }
};

/// Parses an expression, resolves its names and types it. If it has long sums, `split` gets it once more.
Expr readExpr(const Json& source, const ExprContext& context, GraphScope& scope,
              std::optional<SplitExpr>* split = nullptr);

} // namespace samebits::inline frontend
