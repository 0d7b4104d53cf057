#pragma once

#include "frontend/expr.h"
#include "support/dtype.h"

#include <array>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace samebits::inline frontend {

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
  bool onHost = false;    ///< An input of rank 0 that reaches kernels by value.
  std::optional<Expr> fill;
  SourceLocation where;
};

/// For each row of blocks, the columns that it visits: `counts` is [B or 1, heads, rows], and `indices` has
/// one more axis. Head h reads entry h modulo `heads`.
struct BlockList {
  TensorId counts = 0;
  TensorId indices = 0;
};

/// Positions in a full block are kept, those in a partial one ask the mask, and all others are masked.
struct Blocks {
  std::array<int64_t, 2> size{}; ///< In queries and keys.
  BlockList partial;
  std::optional<BlockList> full;
};

/// The keys that each query reads, in the order of their sums. `indices` is laid out as the query, with a
/// list in place of each row and perhaps fewer heads. Entry n names the `block` keys from n * `block` on.
/// Those that the sequence does not have are left out.
struct KeyIndices {
  TensorId indices = 0;
  int64_t block = 1;
};

/// Where each query's document starts among the keys, which is where kernels count their tiles from. It is
/// the later of `firstKey` and the first key whose id is the query's. All give Ints, and none reads the head.
struct Origins {
  std::optional<Expr> firstKey; ///< Of a query.
  std::optional<Expr> queryId;  ///< 0 if absent. Comes with keyId.
  std::optional<Expr> keyId;
  bool isGiven = false;  ///< By the graph, and so perhaps negative.
  bool encloses = false; ///< No key before its query's origin is kept.
};

/// All give Ints, and none reads the key's index.
struct Dropout {
  Expr threshold; ///< A weight is kept if its 32 random bits are at least this.
  Expr seed;      ///< Of a query, with its sequence and head mixed in.
  Expr position;  ///< Of a query among the keys.
};

/// Key and value have the query's float type, or are both fp8. The last axes are literals.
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
  std::optional<TensorId> scaleInput; ///< An f32 on the host, which stands for `scale`.
  std::optional<Expr> scoreMod;       ///< Gives a Float.
  std::optional<Expr> maskMod;        ///< Gives a Bool.
  std::optional<Blocks> blocks;
  std::optional<KeyIndices> keyIndices; ///< Not with blocks.
  Origins origins;
  std::optional<Expr>
      outFactor; ///< Multiplies every weight. Gives a Float, the same for all heads of a group.
  std::optional<Dropout> dropout; ///< Comes with outFactor.
  bool checksBounds = false;      ///< A fault in a mod is an error, where it would otherwise give 0.
  SourceLocation where;
};

/// Input and weight share one float type, which out has too unless it is f32; the bias has any.
struct LinearNode {
  static constexpr int mostParts = 8;

  TensorId input = 0;
  TensorId weight = 0;
  std::optional<TensorId> bias;
  std::optional<TensorId> offsets; ///< Where the rows of each matrix of a weight of rank 3 end.
  int parts = mostParts;           ///< Of the depth, each of which is summed from zero.
  TensorId out = 0;
  SourceLocation where;
};

struct MapNode {
  TensorId out = 0;
  Expr expr;                      ///< Gives the ScalarType that the dtype of `out` widens to.
  std::optional<SplitExpr> split; ///< The same, if it has long sums.
  SourceLocation where;
};

/// `out` is f32.
struct ReduceNode {
  enum class Kind : uint8_t { Sum, Max };

  TensorId out = 0;
  Kind kind = Kind::Sum;
  Dim length;
  Expr expr; ///< Gives a Float, from the indices of `out` and one more, which runs over `length`.
  SourceLocation where;
};

using Node = std::variant<AttentionNode, LinearNode, MapNode, ReduceNode>;

/// What a node needs of two axes, where named sizes leave it open until launch.
struct ShapeRule {
  enum class Kind : uint8_t {
    Equal,       ///< first == second
    EqualOrOne,  ///< first == second, or first == 1
    Divides,     ///< second is a multiple of first
    OneMore,     ///< first == second + 1
    NotEmpty,    ///< first > 0
    Covers,      ///< first * factor >= second
    CoversOrOne, ///< first >= second, or first == 1
  };
  struct Axis {
    TensorId tensor = 0;
    int axis = 0;
  };
  Kind kind = Kind::Equal;
  Axis first;
  Axis second;
  std::string_view subject; ///< "batch size", "number of heads", ...
  SourceLocation where;
  int64_t factor = 1;
};

/// A checked graph. Each node reads only inputs and the results of nodes before it.
struct Graph {
  std::string file; ///< Names the graph in messages.
  bool deterministic = true;
  std::vector<NamedSize> sizes;
  std::vector<TensorDecl> tensors; ///< Inputs first.
  std::vector<Node> nodes;
  std::vector<TensorId> outputs; ///< Distinct results of nodes.
  std::vector<ShapeRule> shapeRules;
};

/// The type in which expressions see a tensor's elements.
inline ScalarType widen(DType type) {
  if (type == DType::F64)
    return ScalarType::Double;
  return isFloat(type) ? ScalarType::Float : type == DType::Bool ? ScalarType::Bool : ScalarType::Int;
}

std::optional<TensorId> findTensor(const Graph& graph, std::string_view name);

/// "grad_" and the tensor's name.
std::string gradientName(const TensorDecl& tensor);

/// As in `[B, 8, S, 128]`.
std::string describeShape(const Graph& graph, const std::vector<Dim>& shape);

/// The node's mods, and all its other expressions.
std::vector<const Expr*> expressionsOf(const AttentionNode& node);

/// The tensors that a node or an expression reads, each once.
std::vector<TensorId> operandsOf(const Node& node);
std::vector<TensorId> operandsOf(const Expr& expr);
std::vector<TensorId> resultsOf(const Node& node);

/// For each tensor: whether it is a float that lies between an input with `wantsGrad` and an output.
std::vector<bool> tensorsWithGradients(const Graph& graph);

/// The inputs, each after those that its `fill` reads. A cycle of fills is bad input.
std::vector<TensorId> inputsInFillOrder(const Graph& graph);

/// Bad input if a gradient would have to pass through a paged node, or reach the scale of a value.
void requireDifferentiable(const Graph& graph);

/// Bad input, naming both axes, unless the extents `first` and `second` obey the rule.
void checkShapeRule(const Graph& graph, const ShapeRule& rule, int64_t first, int64_t second);

} // namespace samebits::inline frontend
