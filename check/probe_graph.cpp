#include "check/probe_graph.h"

#include "check/probe_mods.h"

#include <algorithm>
#include <numeric>

namespace samebits::check {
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

ModInputs declareModInputs(GraphBuilder& builder, const Graph& graph, const AttentionNode& node, Dim batch) {
  ModInputs inputs{.place = builder.input("place", DType::I64, {batch, {PlaceColumnCount}}),
                   .sizes = builder.input("sizes", DType::I64, {{std::ssize(graph.sizes)}})};
  for (const TensorId id : capturedBy(node)) {
    std::vector<Dim> shape = graph.tensors[id].shape;
    for (Dim& dim : shape)
      dim = builder.like(dim);
    inputs.captured[id] = builder.input(capturedName(id), graph.tensors[id].dtype, shape);
    builder.graph.tensors.back().onHost = graph.tensors[id].onHost;
  }
  if (node.blocks)
    inputs.listed = builder.input(
        "listed", DType::I32,
        {builder.size("Lb"), builder.size("Lh"), builder.size("Rows"), builder.size("Columns")});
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
  if (node.scaleInput)
    tensors.push_back(*node.scaleInput);
  for (const Expr* expr : expressionsOf(node))
    for (const TensorId id : operandsOf(*expr))
      if (std::ranges::count(tensors, id) == 0)
        tensors.push_back(id);
  return tensors;
}

Tensor listedBlocks(const Graph& graph, const Blocks& blocks, const TensorMap& values, int64_t keyCapacity) {
  const auto valueOf = [&](TensorId id) { return values.at(graph.tensors[id].name); };
  std::vector<int64_t> shape = valueOf(blocks.partial.counts).shape();
  const int64_t columns = (keyCapacity - 1) / blocks.size[1] + 1;
  shape.push_back(columns);
  Tensor listed(DType::I32, shape);
  int state = 0;
  for (const std::optional<BlockList>& list : {std::optional(blocks.partial), blocks.full}) {
    ++state;
    for (int64_t row = 0; list && row < valueOf(list->counts).elementCount(); ++row) {
      const Tensor indices = valueOf(list->indices);
      const int64_t width = indices.shape().back();
      for (int64_t entry = 0; entry < std::min(width, static_cast<int64_t>(valueOf(list->counts).get(row)));
           ++entry)
        if (const auto column = static_cast<int64_t>(indices.get(row * width + entry));
            column >= 0 && column < columns)
          listed.set(row * columns + column, state);
    }
  }
  return listed;
}

Tensor singleKeys(const Tensor& lists, int64_t block, int64_t heads, int64_t keyHeads) {
  std::vector<int64_t> shape = lists.shape();
  const int64_t given = shape[1];
  shape[1] = given == 0 || keyHeads == 0 ? 0 : std::lcm(given, keyHeads);
  if (shape[1] != std::max(given, keyHeads))
    shape[1] = heads;
  shape.back() *= block;
  Tensor keys(DType::I32, shape);
  for (int64_t i = 0, count = keys.elementCount(); i < count; ++i) {
    const int64_t inHead = count / shape[0] / shape[1];
    const int64_t head = i / inHead / (shape[1] / given);
    const auto entry = static_cast<int64_t>(lists.get((head * inHead + i % inHead) / block));
    keys.set(i, entry < 0 ? -1 : static_cast<double>(std::min<int64_t>(entry * block + i % block, 1 << 30)));
  }
  return keys;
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
  AttentionNode probe{
      .query = builder.input("query", dtype, shape(false, node.query), wantsGrad[0]),
      .key = builder.input("key", graph.tensors[node.key].dtype, shape(true, node.key), wantsGrad[1]),
      .value = builder.input("value", graph.tensors[node.value].dtype, shape(true, node.value), wantsGrad[2]),
      .scale = node.scale,
      .where = node.where};
  if (node.sinks)
    probe.sinks = builder.input("sinks", graph.tensors[*node.sinks].dtype, {heads});
  if (node.keyIndices) {
    std::vector<Dim> lists = shape(false, node.query);
    lists[1] = builder.size("Lists");
    lists.back() = builder.size("Entries");
    probe.keyIndices = {builder.input("key_indices", DType::I32, lists)};
  }
  if (storage == Storage::Packed) {
    const Dim bounds = builder.size("Bounds");
    probe.cuSeqlensQ = builder.input("cu_seqlens_q", DType::I32, {bounds});
    probe.cuSeqlensKv = builder.input("cu_seqlens_kv", DType::I32, {bounds});
  } else if (storage == Storage::Paged) {
    probe.pageTable = builder.input("page_table", DType::I32, {batch, builder.size("P")});
    probe.kvLens = builder.input("kv_lens", DType::I32, {batch});
  }
  const ModInputs inputs = declareModInputs(builder, graph, node, batch);
  if (node.scaleInput)
    probe.scaleInput = inputs.captured.at(*node.scaleInput);
  rewriteMods(builder.graph, inputs, node, probe);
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
  const Dim rows = builder.size("M"), columns = builder.like(weight.shape.end()[-2]),
            depth = builder.like(weight.shape.back());
  LinearNode probe{.input = builder.input("input", weight.dtype, {rows, depth}),
                   .weight = builder.input("weight", weight.dtype, {columns, depth}),
                   .parts = node.parts,
                   .where = node.where};
  if (node.bias)
    probe.bias = builder.input("bias", graph.tensors[*node.bias].dtype, {columns});
  probe.out = builder.output("out", graph.tensors[node.out].dtype, {rows, columns});
  builder.graph.nodes.emplace_back(probe);
  return std::move(builder.graph);
}

} // namespace samebits::check
