#include "api/check/probe_graph.h"

#include <algorithm>
#include <map>

namespace samebits {
namespace {

class GraphBuilder {
public:
  explicit GraphBuilder(const Graph& original)
      : graph{.file = original.file, .deterministic = original.deterministic} {}

  Dim size(std::string name) {
    graph.sizes.push_back({.name = std::move(name)});
    return {.size = static_cast<int>(graph.sizes.size()) - 1};
  }

  /// A literal stays one; a named size gets a name of its own.
  Dim like(const Dim& dim) { return dim.isLiteral() ? dim : size(fmt::format("N{}", graph.sizes.size())); }

  TensorId input(std::string name, DType dtype, std::vector<Dim> shape, bool wantsGrad = false) {
    graph.tensors.push_back({.name = std::move(name),
                             .dtype = dtype,
                             .shape = std::move(shape),
                             .isInput = true,
                             .wantsGrad = wantsGrad});
    return static_cast<TensorId>(graph.tensors.size()) - 1;
  }

  TensorId output(std::string name, DType dtype, std::vector<Dim> shape) {
    graph.tensors.push_back({.name = std::move(name), .dtype = dtype, .shape = std::move(shape)});
    return graph.outputs.emplace_back(graph.tensors.size() - 1);
  }

  Graph graph;
};

/// The probe's tensors that its mods load.
struct ModInputs {
  TensorId place = 0;
  TensorId sizes = 0;
  std::map<TensorId, TensorId> captured;
};

class ModRewriter {
public:
  explicit ModRewriter(const ModInputs& inputs) : inputs(inputs) {}

  Expr scoreMod(const Expr& original) && {
    append(original);
    return std::move(expr);
  }

  Expr maskMod(const std::optional<Expr>& original) && {
    int kept = add(ExprOp::Less, ScalarType::Bool, {variable(ModVariable::KeyIndex), place(PlaceKeyLength)});
    if (original)
      kept = add(ExprOp::And, ScalarType::Bool, {kept, append(*original)});
    const int phase =
        add(ExprOp::Mod, ScalarType::Int, {variable(ModVariable::QueryIndex), constant(openRowPeriod)});
    add(ExprOp::Or, ScalarType::Bool,
        {kept, add(ExprOp::Less, ScalarType::Bool, {phase, place(PlaceOpenRows)})});
    return std::move(expr);
  }

private:
  int add(ExprNode node) {
    expr.nodes.push_back(std::move(node));
    return static_cast<int>(expr.nodes.size()) - 1;
  }
  int add(ExprOp op, ScalarType type, std::vector<int> operands, int64_t integer = 0) {
    return add({.op = op, .type = type, .operands = std::move(operands), .integer = integer});
  }
  int constant(int64_t value) { return add(ExprOp::Constant, ScalarType::Int, {}, value); }
  int variable(ModVariable which) {
    return add(ExprOp::Variable, ScalarType::Int, {}, static_cast<int64_t>(which));
  }
  int place(PlaceColumn column) {
    return add(ExprOp::Load, ScalarType::Int, {variable(ModVariable::Batch), constant(column)}, inputs.place);
  }

  int rewriteVariable(const ExprNode& node) {
    switch (static_cast<ModVariable>(node.integer)) {
    case ModVariable::Batch: return place(PlaceBatch);
    case ModVariable::Head: return add(ExprOp::Add, ScalarType::Int, {add(node), place(PlaceFirstHead)});
    case ModVariable::QueryIndex:
      return add(ExprOp::Add, ScalarType::Int, {add(node), place(PlaceFirstQuery)});
    case ModVariable::QueryLength: return place(PlaceQueryLength);
    case ModVariable::KeyLength: return place(PlaceKeyLength);
    default: return add(node);
    }
  }

  int append(const Expr& original) {
    std::vector<int> moved;
    for (ExprNode node : original.nodes) {
      for (int& operand : node.operands)
        operand = moved[operand];
      if (node.op == ExprOp::Load)
        node.integer = inputs.captured.at(static_cast<TensorId>(node.integer));
      if (node.op == ExprOp::Variable)
        moved.push_back(rewriteVariable(node));
      else if (node.op == ExprOp::Size)
        moved.push_back(add(ExprOp::Load, ScalarType::Int, {constant(node.integer)}, inputs.sizes));
      else
        moved.push_back(add(std::move(node)));
    }
    return moved.back();
  }

  const ModInputs& inputs;
  Expr expr;
};

ModInputs declareModInputs(GraphBuilder& builder, const Graph& graph, const AttentionNode& node, Dim batch) {
  ModInputs inputs{.place = builder.input("place", DType::I64, {batch, {PlaceColumnCount}}),
                   .sizes = builder.input("sizes", DType::I64, {{std::ssize(graph.sizes)}})};
  for (const TensorId id : capturedBy(node)) {
    std::vector<Dim> shape = graph.tensors[id].shape;
    for (Dim& dim : shape)
      dim = builder.like(dim);
    inputs.captured[id] = builder.input(capturedName(id), graph.tensors[id].dtype, shape);
  }
  return inputs;
}

} // namespace

Storage storageOf(const AttentionNode& node) {
  return node.pageTable ? Storage::Paged : node.cuSeqlensQ ? Storage::Packed : Storage::Dense;
}

std::string_view nameOf(Storage storage) {
  return storage == Storage::Dense ? "dense" : storage == Storage::Packed ? "packed" : "paged";
}

std::vector<TensorId> capturedBy(const AttentionNode& node) {
  std::vector<TensorId> tensors;
  for (const auto* mod : {&node.scoreMod, &node.maskMod})
    for (const TensorId id : *mod ? operandsOf(**mod) : std::vector<TensorId>{})
      if (std::ranges::count(tensors, id) == 0)
        tensors.push_back(id);
  return tensors;
}

std::string capturedName(TensorId tensor) {
  return fmt::format("captured{}", tensor);
}

Graph probeGraph(const Graph& graph, const AttentionNode& node, Storage storage,
                 const std::array<bool, 3>& wantsGrad) {
  GraphBuilder builder(graph);
  const Dim batch = builder.size("B"), heads = builder.size("H"), keyHeads = builder.size("Hkv");
  const Dim queries = builder.size("Lq"), keys = builder.size("Lkv");
  const Dim pages = storage == Storage::Paged ? builder.size("Pages") : Dim{};
  const auto shape = [&](bool isKey, TensorId like) -> std::vector<Dim> {
    const Dim width = graph.tensors[like].shape.back();
    if (storage == Storage::Packed)
      return {isKey ? keys : queries, isKey ? keyHeads : heads, width};
    if (storage == Storage::Paged && isKey)
      return {pages, keys, keyHeads, width};
    return {batch, isKey ? keyHeads : heads, isKey ? keys : queries, width};
  };
  const DType dtype = graph.tensors[node.query].dtype;
  AttentionNode probe{.query = builder.input("query", dtype, shape(false, node.query), wantsGrad[0]),
                      .key = builder.input("key", dtype, shape(true, node.key), wantsGrad[1]),
                      .value = builder.input("value", dtype, shape(true, node.value), wantsGrad[2]),
                      .scale = node.scale,
                      .where = node.where};
  if (node.sinks)
    probe.sinks = builder.input("sinks", graph.tensors[*node.sinks].dtype, {heads});
  if (storage == Storage::Packed) {
    const Dim bounds = builder.size("Bounds");
    probe.cuSeqlensQ = builder.input("cu_seqlens_q", DType::I32, {bounds});
    probe.cuSeqlensKv = builder.input("cu_seqlens_kv", DType::I32, {bounds});
  } else if (storage == Storage::Paged) {
    probe.pageTable = builder.input("page_table", DType::I32, {batch, builder.size("P")});
    probe.kvLens = builder.input("kv_lens", DType::I32, {batch});
  }
  const ModInputs inputs = declareModInputs(builder, graph, node, batch);
  if (node.scoreMod)
    probe.scoreMod = ModRewriter(inputs).scoreMod(*node.scoreMod);
  probe.maskMod = ModRewriter(inputs).maskMod(node.maskMod);
  probe.out = builder.output("out", dtype, shape(false, node.value));
  if (node.lse)
    probe.lse = builder.output("lse", DType::F32,
                               storage == Storage::Packed ? std::vector{heads, queries}
                                                          : std::vector{batch, heads, queries});
  builder.graph.nodes.emplace_back(std::move(probe));
  return std::move(builder.graph);
}

Graph probeGraph(const Graph& graph, const LinearNode& node) {
  GraphBuilder builder(graph);
  const TensorDecl& weight = graph.tensors[node.weight];
  const Dim rows = builder.size("M"), columns = builder.like(weight.shape[0]),
            depth = builder.like(weight.shape[1]);
  LinearNode probe{.input = builder.input("input", weight.dtype, {rows, depth}),
                   .weight = builder.input("weight", weight.dtype, {columns, depth}),
                   .where = node.where};
  if (node.bias)
    probe.bias = builder.input("bias", graph.tensors[*node.bias].dtype, {columns});
  probe.out = builder.output("out", weight.dtype, {rows, columns});
  builder.graph.nodes.emplace_back(probe);
  return std::move(builder.graph);
}

} // namespace samebits
