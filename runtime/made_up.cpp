#include "runtime/made_up.h"

#include "runtime/eager/nodes.h"
#include "runtime/noise.h"
#include "support/spelling.h"

#include <algorithm>

namespace samebits::inline runtime {
namespace {

void applyOverrides(const Graph& graph, const MadeUpOptions& options, Sizes& sizes) {
  std::vector<std::string_view> names;
  names.reserve(graph.sizes.size());
  for (const NamedSize& size : graph.sizes)
    names.emplace_back(size.name);
  for (const auto& [name, value] : options.sizes) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) {
      std::string known;
      for (const std::string_view other : names)
        known.append(known.empty() ? "" : ", ").append(other);
      failAt({graph.file}, "the graph has no size {} (it has {}){}", quote(name),
             known.empty() ? "none" : known, suggestSpelling(name, names));
    }
    if (value < 0)
      failAt({graph.file}, "the size {} cannot be negative ({})", quote(name), value);
    sizes[found - names.begin()] = value;
  }
}

/// Given tensors decide first, in agreement with the overrides; the file's `sizes` supply the rest.
Sizes chooseSizes(const Graph& graph, const TensorMap& given, const MadeUpOptions& options) {
  Sizes sizes(graph.sizes.size(), -1);
  applyOverrides(graph, options, sizes);
  std::vector<const TensorView*> views(graph.tensors.size());
  for (TensorId id = 0; id < std::ssize(views); ++id)
    if (const auto found = given.find(graph.tensors[id].name);
        found != given.end() && graph.tensors[id].isInput) {
      views[id] = &found->second.view();
      bindTensor(graph, id, views, sizes);
    }
  for (const TensorDecl& tensor : graph.tensors)
    for (const Dim& dim : tensor.shape) {
      if (dim.isLiteral() || sizes[dim.size] >= 0)
        continue;
      const NamedSize& size = graph.sizes[dim.size];
      if (!size.madeUpValue)
        failAt(tensor.where,
               "the input '{0}' is missing, and cannot be made up as the size {1} has no value; give the "
               "tensor, "
               "or pass --size {1}=N, or add {1} to \"sizes\"",
               tensor.name, size.name);
      sizes[dim.size] = *size.madeUpValue;
    }
  checkShapeRules(graph, sizes);
  return sizes;
}

/// Refuses at once what fits in memory only one tensor at a time.
void checkTotalSize(const Graph& graph, const Sizes& sizes) {
  int64_t total = 0;
  for (const TensorDecl& tensor : graph.tensors)
    total += bytesThatFit(shapeOf(tensor, sizes), bytesOf(tensor.dtype), "the tensor " + quote(tensor.name));
  requireMemory(static_cast<double>(total), "the graph's tensors together");
}

/// Entry `i` of a table that an attention node reads: sequences of equal length, in pages of their own.
using TableEntries = std::function<int64_t(int64_t i)>;

TableEntries defaultTable(const Graph& graph, const AttentionNode& node, TensorId id, const Sizes& sizes) {
  const auto extent = [&](TensorId tensor, int axis) {
    return extentOf(graph.tensors[tensor].shape[axis], sizes);
  };
  if (id == node.cuSeqlensQ || id == node.cuSeqlensKv) {
    const int64_t total = extent(id == node.cuSeqlensQ ? node.query : node.key, 0);
    return [total, count = std::max<int64_t>(extent(id, 0) - 1, 1)](int64_t i) { return i * total / count; };
  }
  const int64_t pages = extent(node.key, 0);
  if (id == node.pageTable)
    return [pages](int64_t i) { return i % std::max<int64_t>(pages, 1); };
  if (id == node.kvLens)
    return [length = pages > 0 ? extent(*node.pageTable, 1) * extent(node.key, 1) : 0](int64_t) {
      return length;
    };
  return nullptr;
}

void fillTable(const Graph& graph, TensorId id, const Sizes& sizes, Tensor& table) {
  for (const Node& node : graph.nodes) {
    TableEntries entry;
    if (const auto* attention = std::get_if<AttentionNode>(&node))
      entry = defaultTable(graph, *attention, id, sizes);
    else if (const auto* linear = std::get_if<LinearNode>(&node); linear && linear->offsets == id)
      entry = [&table, rows = extentOf(graph.tensors[linear->input].shape[0], sizes)](int64_t i) {
        return (i + 1) * rows / table.elementCount();
      };
    if (entry) {
      for (int64_t i = 0; i < table.elementCount(); ++i)
        table.set(i, static_cast<double>(entry(i)));
      return;
    }
  }
  const TensorDecl& tensor = graph.tensors[id];
  if (table.elementCount() > 0)
    failAt(tensor.where,
           "the input '{}' is missing, and noise cannot stand in for {}; give the tensor, or add a \"fill\", "
           "such as \"i0 // 100\"",
           tensor.name, nameOf(tensor.dtype));
}

} // namespace

TensorMap completeInputs(const Graph& graph, TensorMap given, const MadeUpOptions& options) {
  const size_t count = graph.tensors.size();
  eager::Frame frame{graph, chooseSizes(graph, given, options), Precision::F32,
                     std::vector<eager::Array>(count), std::vector<eager::Array>(count)};
  checkTotalSize(graph, frame.sizes);
  const auto addIfMissing = [&](const std::string& name, const TensorDecl& like) -> Tensor* {
    if (given.contains(name))
      return nullptr;
    return &(given[name] = Tensor(like.dtype, shapeOf(like, frame.sizes), quote(name)));
  };
  for (const TensorId id : inputsInFillOrder(graph)) {
    const TensorDecl& input = graph.tensors[id];
    Tensor* const madeUp = addIfMissing(input.name, input);
    frame.values[id] = eager::Array(given.at(input.name).view());
    if (!madeUp)
      continue;
    if (input.fill)
      eager::mapForward(*input.fill, id, frame, {});
    else if (isFloat(input.dtype))
      fillWithNoise(*madeUp, options.seed, input.name);
    else
      fillTable(graph, id, frame.sizes, *madeUp);
  }
  for (const TensorId id : graph.outputs)
    if (const TensorDecl& output = graph.tensors[id]; options.gradients && isFloat(output.dtype))
      if (Tensor* const madeUp = addIfMissing(gradientName(output), output))
        fillWithNoise(*madeUp, options.seed, gradientName(output));
  checkSequenceTables(graph, viewsOf(given));
  return given;
}

std::vector<std::string> describeUnusedTensors(const Graph& graph, const TensorMap& given) {
  std::vector<std::string> expected;
  for (const TensorDecl& tensor : graph.tensors)
    if (tensor.isInput)
      expected.push_back(tensor.name);
  for (const TensorId id : graph.outputs)
    expected.push_back(gradientName(graph.tensors[id]));
  std::vector<std::string_view> absent;
  std::ranges::copy_if(expected, std::back_inserter(absent),
                       [&](const std::string& name) { return !given.contains(name); });
  std::vector<std::string> lines;
  for (const auto& [name, tensor] : given)
    if (std::ranges::count(expected, name) == 0)
      lines.push_back(
          fmt::format("the graph does not read the tensor {}{}", quote(name), suggestSpelling(name, absent)));
  return lines;
}

} // namespace samebits::inline runtime
