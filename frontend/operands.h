#pragma once

#include "frontend/fields.h"

namespace samebits::inline frontend {

/// Checks a node's operands, which it finds by their keys.
class NodeOperands {
public:
  struct Axis {
    std::string_view key;
    int axis = 0;
    const Fields* in = nullptr; ///< If the key is another object's.
  };

  NodeOperands(GraphScope& scope, const Fields& fields) : scope(scope), fields(fields) {}

  const TensorDecl& operator[](std::string_view key) const { return scope.graph.tensors[fields.tensor(key)]; }

  /// `layout` lists the axes, as in "[B, H, Lq, D]".
  void requireLayout(std::string_view key, std::string_view layout) const;
  void requireFloat(std::string_view key) const;
  void requireType(std::string_view key, DType type) const;
  void requireSameType(std::string_view key, std::string_view like) const;
  /// Checks the rule now if the extents are known, and otherwise leaves it for the launch.
  void require(Axis first, ShapeRule::Kind kind, Axis second, std::string_view subject,
               int64_t factor = 1) const;

private:
  [[noreturn]] void failOnType(std::string_view key, std::string_view wanted) const;

  GraphScope& scope;
  const Fields& fields;
};

} // namespace samebits::inline frontend
