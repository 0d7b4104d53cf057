#include "fuzz/readers/readers.h"

#include "frontend/json.h"
#include "frontend/parse.h"
#include "runtime/eager/eager.h"
#include "runtime/launch/bundle.h"
#include "runtime/made_up.h"
#include "runtime/safetensors.h"

#include <algorithm>

namespace samebits::fuzz {
namespace {

template <typename Reader> bool accepts(Reader reader) {
  try {
    reader();
    return true;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::BadInput)
      throw;
    return false;
  }
}

/// Runs the graph with every named size at 2, unless it would be slow even so.
void runIfSmall(const Graph& graph) {
  MadeUpOptions options{.gradients = true};
  for (const NamedSize& size : graph.sizes)
    options.sizes[size.name] = 2;
  double elements = 0;
  for (const TensorDecl& tensor : graph.tensors) {
    double count = 1;
    for (const Dim& dim : tensor.shape)
      count *= dim.isLiteral() ? static_cast<double>(std::max<int64_t>(dim.literal, 1)) : 2;
    elements += count;
  }
  if (elements < 8000)
    accepts([&] {
      runEager(graph, completeInputs(graph, {}, options), true,
               {.threads = 1, .warn = [](const std::string&) {}});
    });
}

} // namespace

bool feedGraph(std::string_view bytes) {
  return accepts([&] { runIfSmall(parseGraph(bytes, "graph.json")); });
}

bool feedExpression(std::string_view bytes) {
  return feedGraph(R"({"version": 1, "inputs": {
      "x": {"dtype": "f32", "shape": ["B", 1, 3, 2], "grad": true}, "t": {"dtype": "f32", "shape": [], "grad": true},
      "doc": {"dtype": "i32", "shape": ["S"], "fill": "i0"}, "table": {"dtype": "f16", "shape": [2, 3], "grad": true}},
    "outputs": ["o"], "nodes": [{"op": "attention", "query": "x", "key": "x", "value": "x", "out": "o", "score_mod": )" +
                   toJsonString(bytes) + "}]}");
}

bool feedSafetensors(std::string_view bytes) {
  return accepts([&] {
    for (const auto& [name, tensor] : parseSafetensors(bytes, "inputs.safetensors"))
      copyElements(tensor.view(), Tensor(tensor.dtype(), tensor.shape()).view());
  });
}

bool feedBundle(std::string_view bytes) {
  return accepts([&] {
    const Bundle bundle =
        parseManifest(bytes, "manifest.json", [](size_t, const std::string&) { return std::string(); });
    validateProgram(parseGraph(bundle.graphText, "graph.json"), *bundle.compiled);
  });
}

} // namespace samebits::fuzz
