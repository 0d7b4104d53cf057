#include "frontend/parse.h"

#include "frontend/fields.h"
#include "frontend/limits.h"
#include "frontend/read_expr.h"
#include "frontend/read_node.h"
#include "support/files.h"
#include "support/spelling.h"

#include <algorithm>

namespace samebits::inline frontend {
namespace {

constexpr int formatVersion = 1;

/// Comes before any other check, since a later version may have keys that this one lacks.
void checkVersion(const Json& document, const GraphScope& scope) {
  const Json* version = document.find("version");
  if (version && readCount(scope, *version, "'version'") != formatVersion)
    failAt(scope.at(*version), "the graph is of version {}, and this samebits reads version {}",
           version->text, formatVersion);
}

void readInputs(const Json& inputs, GraphScope& scope) {
  if (std::ssize(inputs.items) > limits::inputs)
    failAt(scope.at(inputs), "the graph is over the limit of {} inputs", limits::inputs);
  for (size_t i = 0; i < inputs.items.size(); ++i) {
    const Json& name = inputs.keys[i];
    const Fields fields(scope, inputs.items[i], "the input " + quote(name.text),
                        {"dtype", "shape", "grad", "host", "fill"});
    TensorDecl input{.dtype = fields.dtype(),
                     .shape = fields.shape(true),
                     .isInput = true,
                     .wantsGrad = fields.flag("grad", false),
                     .onHost = fields.flag("host", false)};
    if (input.onHost && (!input.shape.empty() || input.wantsGrad))
      failAt(fields.at("host"), "{} is on the host, so it must have rank 0 and no 'grad'", quote(name.text));
    if (isFp8(input.dtype) && (input.wantsGrad || input.onHost))
      failAt(fields.at("dtype"), "{} is fp8, so it can have neither 'grad' nor 'host'", quote(name.text));
    if (input.wantsGrad && !isFloat(input.dtype))
      failAt(fields.at("grad"), "{} is {}, and only a float can have 'grad'", quote(name.text),
             nameOf(input.dtype));
    scope.defineTensor(name, std::move(input));
  }
  // A fill may name any input or size, so fills come second.
  for (size_t i = 0; i < inputs.items.size(); ++i)
    if (const Json* fill = inputs.items[i].find("fill"))
      scope.graph.tensors[i].fill = readExpr(*fill, ExprContext::elementsOf(scope.graph.tensors[i]), scope);
  inputsInFillOrder(scope.graph);
}

void readSizes(const Json& sizes, GraphScope& scope) {
  for (size_t i = 0; i < sizes.items.size(); ++i) {
    const Json& name = sizes.keys[i];
    const auto size = scope.findSize(name.text);
    if (!size)
      failAt(scope.at(name), "unknown size {}, which is an axis of no input{}", quote(name.text),
             suggestSpelling(name.text, scope.sizeNames()));
    scope.graph.sizes[*size].madeUpValue = readCount(scope, sizes.items[i], "the size " + quote(name.text));
  }
}

void readNodes(const Json& nodes, GraphScope& scope) {
  if (std::ssize(nodes.items) > limits::nodes)
    failAt(scope.at(nodes), "the graph is over the limit of {} nodes", limits::nodes);
  for (int i = 0; i < std::ssize(nodes.items); ++i)
    for (const std::string_view key : {"out", "lse"})
      if (const Json* name = nodes.items[i].find(key))
        scope.announceResult(*name, i);
  for (const Json& node : nodes.items)
    scope.graph.nodes.push_back(readNode(node, scope));
}

void readOutputs(const Json& outputs, GraphScope& scope) {
  if (outputs.items.empty())
    failAt(scope.at(outputs), "'outputs' is empty; name the result of at least one node");
  for (const Json& name : outputs.items) {
    const TensorId id = readTensorName(scope, name, "an output");
    if (scope.graph.tensors[id].isInput)
      failAt(scope.at(name), "{} is an input, but an output must be the result of a node; a map can copy it",
             quote(name.text));
    if (std::ranges::count(scope.graph.outputs, id) > 0)
      failAt(scope.at(name), "the output {} is repeated", quote(name.text));
    scope.graph.outputs.push_back(id);
  }
}

/// Gradients share files and bindings with inputs and outputs.
void checkGradientNames(const GraphScope& scope) {
  const Graph& graph = scope.graph;
  const auto isOutput = [&](TensorId id) { return std::ranges::count(graph.outputs, id) > 0; };
  for (TensorId id = 0; id < std::ssize(graph.tensors); ++id) {
    const TensorDecl& tensor = graph.tensors[id];
    const auto other = scope.findTensor(gradientName(tensor));
    if (other && (graph.tensors[*other].isInput || isOutput(*other)) &&
        (tensor.wantsGrad || (isOutput(id) && isFloat(tensor.dtype))))
      failAt(graph.tensors[*other].where, "the name {} is taken by the gradient of {}",
             quote(gradientName(tensor)), quote(tensor.name));
  }
}

} // namespace

Graph parseGraph(std::string_view text, std::string_view fileName, bool isFromBundle) {
  GraphScope scope(fileName);
  if (std::ssize(text) > limits::fileBytes)
    failAt({scope.graph.file}, "the graph is over the limit of {} bytes", limits::fileBytes);
  const Json document = parseJson(text, scope.graph.file);
  scope.isFromBundle = isFromBundle;
  checkVersion(document, scope);
  const Fields fields(scope, document, "the graph",
                      {"version", "deterministic", "inputs", "nodes", "outputs", "sizes"});
  if (!fields.find("version"))
    failAt(scope.at(document), "the graph is missing the key 'version'; add \"version\": {}", formatVersion);
  scope.graph.deterministic = fields.flag("deterministic", true);
  readInputs(fields.get("inputs", Json::Kind::Object), scope);
  readNodes(fields.get("nodes", Json::Kind::Array), scope);
  readOutputs(fields.get("outputs", Json::Kind::Array), scope);
  if (fields.find("sizes"))
    readSizes(fields.get("sizes", Json::Kind::Object), scope);
  checkGradientNames(scope);
  return std::move(scope.graph);
}

std::string readGraphText(const std::filesystem::path& path) {
  return readFile(path, limits::fileBytes);
}

Graph loadGraph(const std::filesystem::path& path) {
  return parseGraph(readGraphText(path), path.string());
}

} // namespace samebits::inline frontend
