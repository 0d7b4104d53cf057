#include "check/attention_probe.h"

#include "runtime/binding.h"

#include <algorithm>
#include <set>

namespace samebits::check {
namespace {

constexpr int64_t sampleSize = 3;

std::map<std::string, TensorId> rolesOf(const AttentionNode& node) {
  const std::initializer_list<std::pair<const char*, std::optional<TensorId>>> roles{
      {"query", node.query},
      {"key", node.key},
      {"value", node.value},
      {"sinks", node.sinks},
      {"out", node.out},
      {"lse", node.lse},
      {"cu_seqlens_q", node.cuSeqlensQ},
      {"cu_seqlens_kv", node.cuSeqlensKv},
      {"page_table", node.pageTable},
      {"kv_lens", node.kvLens}};
  std::map<std::string, TensorId> present;
  for (const auto& [name, id] : roles)
    if (id)
      present[name] = *id;
  return present;
}

std::vector<Sequence> takeSample(const TensorMap& tensors) {
  std::vector<int64_t> usable;
  const auto bounds = tensors.find("cu_seqlens_q");
  for (int64_t i = 0; i < countSequences(tensors) && tensors.at("query").elementCount() > 0; ++i)
    if (bounds == tensors.end() || bounds->second.get(i + 1) > bounds->second.get(i))
      usable.push_back(i);
  const int64_t count = std::min(sampleSize, std::ssize(usable));
  std::vector<Sequence> sample(count);
  for (int64_t i = 0; i < count; ++i)
    sample[i] = takeSequence(tensors, usable[(i + 1) * std::ssize(usable) / count - 1]);
  std::ranges::sort(sample, std::greater{},
                    [](const Sequence& each) { return each.queryCount() * each.keyCount(); });
  return sample;
}

/// The results in the shape of the expected ones: without added queries, and with opened rows, which
/// differ by design, put back.
TensorMap comparablePart(const Sequence& sequence, const TensorMap& results) {
  TensorMap part;
  for (const auto& [name, expected] : sequence.expected) {
    if (!results.contains(name))
      continue;
    const int64_t length = expected.shape()[1];
    const int64_t inFront = followsKeys(name) ? sequence.place[PlaceKeysInFront]
                                              : std::max<int64_t>(-sequence.place[PlaceFirstQuery], 0);
    const Tensor& actual = part[name] = copyOf(narrow(results.at(name).view(), 1, inFront, length));
    for (int64_t row = 0; row < length && sequence.place[PlaceOpenRows]; row += openRowPeriod)
      copyElements(narrow(expected.view(), 1, row, 1), narrow(actual.view(), 1, row, 1));
  }
  return part;
}

} // namespace

AttentionProbe::AttentionProbe(Engine& engine, const Graph& graph, const AttentionNode& node,
                               const TensorMap& values, const TensorMap& results, bool grad)
    : engine(engine), graph(graph), node(node) {
  const std::vector<bool> hasGradient = tensorsWithGradients(graph);
  if (grad)
    wantsGrad = {hasGradient[node.query], hasGradient[node.key], hasGradient[node.value]};
  const Sizes sizes = bindSizes(graph, viewsOf(values));
  captured["sizes"] = Tensor(DType::I64, {std::ssize(sizes)});
  std::ranges::copy(sizes, reinterpret_cast<int64_t*>(captured["sizes"].data()));
  for (const TensorId id : capturedBy(node))
    captured[capturedName(id)] = values.at(graph.tensors[id].name);

  sample = takeSample(gather(values, results));
  if (node.blocks && !sample.empty())
    captured["listed"] = listedBlocks(graph, *node.blocks, values,
                                      std::ranges::max(sample, {}, &Sequence::keyCount).keyCount());
  if (standsAlone() || sample.empty())
    return;
  const std::vector<TensorMap> own = run(sample, storage(), 64);
  for (size_t i = 0; i < sample.size(); ++i)
    sample[i].expected = own[i];
}

/// Whether the graph's results, gradients included, are those of this node and nothing else.
bool AttentionProbe::standsAlone() const {
  const std::vector<TensorId> loaded = capturedBy(node);
  std::set<TensorId> distinct(loaded.begin(), loaded.end());
  distinct.insert({node.query, node.key, node.value});
  return graph.nodes.size() == 1 && distinct.size() == loaded.size() + 3;
}

TensorMap AttentionProbe::gather(const TensorMap& values, const TensorMap& results) const {
  TensorMap tensors;
  const auto copy = [&](const TensorMap& from, const std::string& name, const std::string& role) {
    if (const auto found = from.find(name); found != from.end())
      tensors[role] = found->second;
  };
  for (const auto& [role, id] : rolesOf(node)) {
    const TensorDecl& tensor = graph.tensors[id];
    const bool isResult = role == "out" || role == "lse";
    copy(isResult ? results : values, tensor.name, role);
    if (standsAlone())
      copy(isResult ? values : results, gradientName(tensor), "grad_" + role);
    else if (isResult)
      tensors["grad_" + role] = filler(tensor.dtype, shapeOf(tensor, bindSizes(graph, viewsOf(values))), 1);
  }
  if (const auto& lists = node.keyIndices)
    tensors["key_indices"] =
        singleKeys(values.at(graph.tensors[lists->indices].name), lists->block,
                   tensors.at("query").shape()[1], tensors.at("key").shape()[node.pageTable ? 2 : 1]);
  // Where the batch shares key or value, its gradient is a sum over all the sequences.
  for (const std::string role : {"key", "value"})
    if (storage() == Storage::Dense && tensors.at(role).shape()[0] != countSequences(tensors))
      tensors.erase("grad_" + role);
  return tensors;
}

bool AttentionProbe::mayReadAcrossOrigins() const {
  const Origins& origins = node.origins;
  return origins.firstKey || (origins.keyId && origins.keyId->nodes.back().op == ExprOp::Select);
}

std::vector<TensorMap> AttentionProbe::run(const std::vector<Sequence>& batch, Storage storage,
                                           int64_t pageSize) const {
  std::vector<TensorMap> results;
  const auto differs = [&](const Sequence& each) {
    return each.queryCount() != batch[0].queryCount() || each.keyCount() != batch[0].keyCount();
  };
  if (storage != Storage::Packed && std::ranges::any_of(batch, differs)) {
    for (const Sequence& each : batch)
      results.push_back(run({each}, storage, pageSize).front());
    return results;
  }
  const auto gradients = storage == this->storage() ? wantsGrad : std::array<bool, 3>{};
  TensorMap tensors = joinSequences(batch, storage, pageSize);
  tensors.insert(captured.begin(), captured.end());
  tensors.merge(engine.run(probeGraph(graph, node, storage, gradients), tensors,
                           std::ranges::count(gradients, true) > 0));
  for (int64_t i = 0; i < std::ssize(batch); ++i)
    results.push_back(takeSequence(tensors, i).expected);
  return results;
}

std::string AttentionProbe::userName(std::string_view probeName) const {
  const bool isGradient = probeName.starts_with("grad_");
  const TensorDecl& tensor =
      graph.tensors[rolesOf(node).at(std::string(probeName.substr(isGradient ? 5 : 0)))];
  return isGradient ? gradientName(tensor) : tensor.name;
}

std::optional<BitDifference> AttentionProbe::compare(const std::vector<Sequence>& batch, Storage storage,
                                                     int64_t pageSize) const {
  const std::vector<TensorMap> results = run(batch, storage, pageSize);
  for (size_t i = 0; i < batch.size(); ++i) {
    const Sequence& sequence = batch[i];
    std::optional<BitDifference> difference =
        compareBits(sequence.expected, comparablePart(sequence, results[i]));
    if (!difference)
      continue;
    const int64_t group =
        sequence.inputs.at("query").shape()[0] / sequence.expected.at(difference->tensor).shape()[0];
    difference->index[0] += sequence.place[PlaceFirstHead] / group;
    difference->index[1] += std::max<int64_t>(sequence.place[PlaceFirstQuery], 0);
    difference->index.insert(difference->index.begin(), sequence.place[PlaceBatch]);
    difference->tensor = userName(difference->tensor);
    return difference;
  }
  return std::nullopt;
}

} // namespace samebits::check
