#include "runtime/eager/eager.h"

#include "runtime/eager/nodes.h"
#include "support/spelling.h"

#include <algorithm>

namespace samebits::eager {
namespace {

/// A node's rough share of the time, for reports of progress.
double weightOf(const Node& node) {
  return std::holds_alternative<AttentionNode>(node) ? 16 : std::holds_alternative<LinearNode>(node) ? 4 : 1;
}
constexpr double backwardWeight = 3;

class Interpreter {
public:
  Interpreter(const Graph& graph, const ViewMap& tensors, bool grad, const EagerOptions& options)
      : graph(graph), tensors(tensors), options(options), records(graph.nodes.size()),
        hasGradient(grad ? tensorsWithGradients(graph) : std::vector<bool>(graph.tensors.size())),
        frame{graph,
              bindSizes(graph, tensors),
              options.precision,
              std::vector<Array>(graph.tensors.size()),
              std::vector<Array>(graph.tensors.size()),
              options.warn ? &warnings : nullptr} {
    if (grad)
      requireDifferentiable(graph);
    checkMemory();
    for (const Node& node : graph.nodes)
      totalWork += weightOf(node) * (1 + (isDifferentiated(node) ? backwardWeight : 0));
    for (size_t id = 0; id < graph.tensors.size() && graph.tensors[id].isInput; ++id)
      frame.values[id] = callers(graph.tensors[id].name);
  }

  /// With `writesOutputs`, the caller's views receive the outputs.
  void forward(bool writesOutputs) {
    for (const TensorId id : graph.outputs)
      if (writesOutputs && !frame.isWide())
        frame.values[id] = callers(graph.tensors[id].name);
    for (size_t i = 0; i < graph.nodes.size(); ++i)
      forward(graph.nodes[i], records[i]);
    for (const TensorId id : graph.outputs)
      if (writesOutputs && frame.isWide())
        copy(frame.values[id], callers(graph.tensors[id].name));
    for (const auto& [place, message] : warnings.all())
      options.warn(fmt::format("{}:{}:{}: {}", graph.file, place.first, place.second, message));
  }

  void backward() {
    for (size_t id = 0; id < graph.tensors.size(); ++id)
      if (hasGradient[id] || graph.tensors[id].wantsGrad)
        frame.gradients[id] =
            frame.allocateSums(frame.values[id].shape(), quote(gradientName(graph.tensors[id])));
    for (const TensorId id : graph.outputs)
      if (const auto given = tensors.find(gradientName(graph.tensors[id]));
          given != tensors.end() && hasGradient[id])
        copy(Array(given->second), frame.gradients[id]);
    for (size_t i = graph.nodes.size(); i-- > 0;)
      if (isDifferentiated(graph.nodes[i]))
        backward(graph.nodes[i], records[i]);
  }

  void writeGradients() const {
    for (size_t id = 0; id < graph.tensors.size(); ++id)
      if (graph.tensors[id].wantsGrad)
        copy(frame.gradients[id], callers(gradientName(graph.tensors[id])));
  }

  const Frame& state() const { return frame; }

private:
  Array callers(const std::string& name) const {
    const auto found = tensors.find(name);
    if (found == tensors.end())
      fail(ErrorKind::BadInput, "no tensor is bound to {}", quote(name));
    if (!found->second.data && found->second.elementCount() != 0)
      fail(ErrorKind::BadInput, "the tensor {} has a null address", quote(name));
    return Array(found->second);
  }

  /// Refuses at once what would fit only one array at a time.
  void checkMemory() const {
    double bytes = 0;
    for (size_t id = 0; id < graph.tensors.size(); ++id) {
      const TensorDecl& tensor = graph.tensors[id];
      const int sumBytes = frame.isWide() ? 8 : 4;
      const int valueBytes = tensor.isInput ? 0 : frame.isWide() ? 8 : bytesOf(tensor.dtype);
      bytes += static_cast<double>(bytesThatFit(shapeOf(tensor, frame.sizes),
                                                valueBytes + hasGradient[id] * sumBytes, quote(tensor.name)));
    }
    requireMemory(bytes, "eager mode's results and gradients");
  }

  bool isDifferentiated(const Node& node) const {
    return std::ranges::any_of(resultsOf(node), [&](TensorId id) { return hasGradient[id]; });
  }

  Workers workersFor(double work) {
    workDone += work;
    return Workers{options.threads, options.progress}.part((workDone - work) / totalWork,
                                                           workDone / totalWork);
  }

  /// An earlier node may have computed them, so this cannot happen sooner.
  void checkTables(const AttentionNode& node) const {
    ViewMap tables;
    for (const auto& id : {node.cuSeqlensQ, node.cuSeqlensKv, node.pageTable, node.kvLens})
      if (id)
        tables.emplace(graph.tensors[*id].name, frame.values[*id].view());
    checkSequenceTables(graph, node, tables, frame.sizes);
  }

  void forward(const Node& node, AttentionRecord& record) {
    for (const TensorId id : resultsOf(node))
      if (const TensorDecl& tensor = graph.tensors[id]; !frame.values[id])
        frame.values[id] =
            Array(tensor.dtype, frame.isWide(), shapeOf(tensor, frame.sizes), quote(tensor.name));
    const Workers workers = workersFor(weightOf(node));
    if (const auto* attention = std::get_if<AttentionNode>(&node)) {
      checkTables(*attention);
      KeptKeys kept{.out = graph.tensors[attention->out].name};
      attentionForward(*attention, frame, workers, isDifferentiated(node) ? &record : nullptr,
                       options.countKeys ? &kept : nullptr);
      if (kept.rows > 0)
        options.countKeys(kept);
    } else if (const auto* linear = std::get_if<LinearNode>(&node)) {
      if (const auto id = linear->offsets)
        checkGroupOffsets(graph, *linear, {{graph.tensors[*id].name, frame.values[*id].view()}}, frame.sizes);
      linearForward(*linear, frame, workers);
    } else if (const auto* reduce = std::get_if<ReduceNode>(&node)) {
      reduceForward(*reduce, frame, workers);
    } else {
      mapForward(std::get<MapNode>(node).expr, std::get<MapNode>(node).out, frame, workers);
    }
  }

  void backward(const Node& node, const AttentionRecord& record) {
    for (const TensorId id : resultsOf(node))
      if (frame.precision == Precision::Plain && hasGradient[id]) {
        const Array rounded(graph.tensors[id].dtype, false, frame.values[id].shape(), "a gradient");
        copy(frame.gradients[id], rounded);
        copy(rounded, frame.gradients[id]);
      }
    const Workers workers = workersFor(weightOf(node) * backwardWeight);
    if (const auto* attention = std::get_if<AttentionNode>(&node))
      attentionBackward(*attention, frame, workers, record);
    else if (const auto* linear = std::get_if<LinearNode>(&node))
      linearBackward(*linear, frame, workers);
    else if (const auto* reduce = std::get_if<ReduceNode>(&node))
      reduceBackward(*reduce, frame, workers);
    else
      mapBackward(std::get<MapNode>(node), frame, workers);
  }

  const Graph& graph;
  const ViewMap& tensors;
  const EagerOptions& options;
  std::vector<AttentionRecord> records;
  std::vector<bool> hasGradient;
  Warnings warnings;
  Frame frame;
  double totalWork = 0;
  double workDone = 0;
};

/// A file of inputs may also hold old results, which are neither read nor checked.
ViewMap viewsOfInputs(const Graph& graph, const TensorMap& tensors, bool grad) {
  ViewMap views;
  const auto take = [&](const std::string& name) {
    if (const auto found = tensors.find(name); found != tensors.end())
      views.emplace(name, found->second.view());
  };
  for (const TensorDecl& tensor : graph.tensors)
    if (tensor.isInput)
      take(tensor.name);
  for (const TensorId id : graph.outputs)
    if (grad)
      take(gradientName(graph.tensors[id]));
  return views;
}

std::vector<double> toDoubles(const Array& contiguous) {
  std::vector<double> values(contiguous.view().elementCount());
  contiguous.read({0, 1, std::ssize(values)}, values.data());
  return values;
}

} // namespace
} // namespace samebits::eager

namespace samebits::inline runtime {

void runEagerForward(const Graph& graph, const ViewMap& tensors, const EagerOptions& options) {
  eager::Interpreter(graph, tensors, false, options).forward(true);
}

void runEagerBackward(const Graph& graph, const ViewMap& tensors, const EagerOptions& options) {
  eager::Interpreter interpreter(graph, tensors, true, options);
  interpreter.forward(false);
  interpreter.backward();
  interpreter.writeGradients();
}

TensorMap runEager(const Graph& graph, const TensorMap& inputs, bool grad, const EagerOptions& options) {
  ViewMap views = eager::viewsOfInputs(graph, inputs, grad);
  TensorMap results = allocateResults(graph, bindSizes(graph, views), grad);
  views.merge(viewsOf(results));
  eager::Interpreter interpreter(graph, views, grad, options);
  interpreter.forward(true);
  if (grad) {
    interpreter.backward();
    interpreter.writeGradients();
  }
  return results;
}

UnroundedResults runEagerUnrounded(const Graph& graph, const TensorMap& inputs, bool grad,
                                   const EagerOptions& options) {
  EagerOptions exact = options;
  exact.precision = Precision::F64;
  const ViewMap views = eager::viewsOfInputs(graph, inputs, grad);
  eager::Interpreter interpreter(graph, views, grad, exact);
  interpreter.forward(false);
  if (grad)
    interpreter.backward();
  UnroundedResults results;
  for (const TensorId id : graph.outputs)
    results.emplace(graph.tensors[id].name, eager::toDoubles(interpreter.state().values[id]));
  for (size_t id = 0; grad && id < graph.tensors.size(); ++id)
    if (graph.tensors[id].wantsGrad)
      results.emplace(gradientName(graph.tensors[id]), eager::toDoubles(interpreter.state().gradients[id]));
  return results;
}

} // namespace samebits::inline runtime
