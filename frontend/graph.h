#pragma once

#include "frontend/expr.h"
#include "support/dtype.h"

#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace samebits {

/// An index into Graph::tensors.
using TensorId = int;

/// The extent of an axis: a literal, or a size that is bound at launch.
struct Dim {
  int64_t literal = 0;
  int size = -1; ///< An index into Graph::sizes, or -1 for a literal.

  bool isLiteral() const { return size < 0; }
  bool operator==(const Dim&) const = default;
};

/// Every named size is an axis of some input.
struct NamedSize {
  std::string name;
  std::optional<int64_t> madeUpValue; ///< From the file's `sizes`.
};

/// An input, or the result of a node.
struct TensorDecl {
  std::string name;
  DType dtype = DType::F32;
  std::vector<Dim> shape;
  bool isInput = false;
  bool wantsGrad = false; ///< Float inputs only.
  std::optional<Expr> fill;
  SourceLocation where;
};

/// Query, key and value share one float type, and their last axes are literals from 1 to 256.
struct AttentionNode {
  TensorId query = 0;
  TensorId key = 0;
  TensorId value = 0;
  TensorId out = 0;
  std::optional<TensorId> lse;
  std::optional<TensorId> sinks;
  std::optional<TensorId> cuSeqlensQ;  ///< The query is packed. Comes with cuSeqlensKv or pageTable.
  std::optional<TensorId> cuSeqlensKv; ///< Key and value are packed. Comes with cuSeqlensQ.
  std::optional<TensorId> pageTable;   ///< Key and value are paged. Comes with kvLens.
  std::optional<TensorId> kvLens;
  double scale = 1;
  std::optional<Expr> scoreMod; ///< Gives a Float.
  std::optional<Expr> maskMod;  ///< Gives a Bool.
  SourceLocation where;
};

/// Input, weight and out share one float type; the bias has any.
struct LinearNode {
  TensorId input = 0;
  TensorId weight = 0;
  std::optional<TensorId> bias;
  TensorId out = 0;
  SourceLocation where;
};

struct MapNode {
  TensorId out = 0;
  Expr expr; ///< Gives the ScalarType that the dtype of `out` widens to.
  SourceLocation where;
};

using Node = std::variant<AttentionNode, LinearNode, MapNode>;

/// A checked graph. Each node reads only inputs and the results of nodes before it.
struct Graph {
  std::string file; ///< Names the graph in messages.
  bool deterministic = true;
  std::vector<NamedSize> sizes;
  std::vector<TensorDecl> tensors; ///< Inputs first.
  std::vector<Node> nodes;
  std::vector<TensorId> outputs; ///< Distinct results of nodes.
};

} // namespace samebits
