#include "frontend/graph_scope.h"

#include "frontend/limits.h"
#include "support/spelling.h"

#include <algorithm>

namespace samebits::inline frontend {
namespace {

template <typename Map> std::optional<int> lookUp(const Map& ids, std::string_view name) {
  const auto found = ids.find(name);
  return found == ids.end() ? std::nullopt : std::optional(found->second);
}

template <typename Map> std::vector<std::string_view> keysOf(const Map& ids) {
  std::vector<std::string_view> names;
  names.reserve(ids.size());
  for (const auto& [name, id] : ids)
    names.emplace_back(name);
  return names;
}

} // namespace

void GraphScope::checkName(const Json& name) const {
  if (name.kind != Json::Kind::String)
    failAt(at(name), "expected a name in double quotes, found {}", name.describe());
  if (name.text.empty())
    failAt(at(name), "a name cannot be empty");
  if (std::ssize(name.text) > limits::nameBytes)
    failAt(at(name), "this name is over the limit of {} bytes", limits::nameBytes);
  if (std::ranges::any_of(name.text, [](char c) { return static_cast<uint8_t>(c) < 0x20; }))
    failAt(at(name), "the name {} holds a control character", quote(name.text));
  if (name.text == "__metadata__")
    failAt(at(name), "safetensors files reserve the name '__metadata__'");
}

TensorId GraphScope::defineTensor(const Json& name, TensorDecl tensor) {
  checkName(name);
  if (const auto first = findTensor(name.text))
    failAt(at(name), "{} is already defined, on line {}; each tensor needs a name of its own",
           quote(name.text), graph.tensors[*first].where.line);
  if (findSize(name.text))
    failAt(at(name), "{} names both a tensor and a size", quote(name.text));
  double elements = 1;
  for (const Dim& dim : tensor.shape)
    elements *= static_cast<double>(std::max<int64_t>(dim.literal, 1));
  if (elements > static_cast<double>(limits::elements))
    failAt(at(name), "{} with shape {} is over the limit of 2^56 elements, and fits in no memory",
           quote(name.text), describeShape(graph, tensor.shape));
  tensor.name = name.text;
  tensor.where = at(name);
  graph.tensors.push_back(std::move(tensor));
  return tensorIds[name.text] = static_cast<TensorId>(graph.tensors.size() - 1);
}

int GraphScope::defineSize(const Json& name) {
  checkName(name);
  if (findTensor(name.text))
    failAt(at(name), "{} names both a tensor and a size", quote(name.text));
  const auto [entry, isNew] = sizeIds.try_emplace(name.text, graph.sizes.size());
  if (isNew)
    graph.sizes.push_back({name.text});
  return entry->second;
}

void GraphScope::announceResult(const Json& name, int nodeIndex) {
  laterResults.try_emplace(name.text, LaterResult{nodeIndex, name.line});
}

std::optional<TensorId> GraphScope::findTensor(std::string_view name) const {
  return lookUp(tensorIds, name);
}
std::optional<int> GraphScope::findSize(std::string_view name) const {
  return lookUp(sizeIds, name);
}
std::vector<std::string_view> GraphScope::tensorNames() const {
  return keysOf(tensorIds);
}
std::vector<std::string_view> GraphScope::sizeNames() const {
  return keysOf(sizeIds);
}

void GraphScope::failUndefined(const SourceLocation& where, std::string_view what, std::string_view name,
                               const std::vector<std::string_view>& known) const {
  const auto later = laterResults.find(name);
  if (later == laterResults.end())
    failAt(where, "unknown {} {}{}", what, quote(name), suggestSpelling(name, known));
  if (later->second.nodeIndex == std::ssize(graph.nodes))
    failAt(where, "this node reads its own result {}, which is a cycle", quote(name));
  failAt(where,
         "{} is the result of a later node, on line {}; a node reads only inputs and earlier results, so "
         "reorder the nodes or, if they form a cycle, break it",
         quote(name), later->second.line);
}

} // namespace samebits::inline frontend
