#include "check/promises.h"

#include "check/attention_probe.h"
#include "runtime/eager/eager.h"

#include <algorithm>
#include <cmath>

namespace samebits::check {

class PromiseChecker::Trials {
public:
  Trials(Engine& engine, const Graph& graph, const TensorMap& inputs, bool grad, const TensorMap& results)
      : engine(engine), graph(graph), inputs(inputs), grad(grad), results(results) {}

  PromiseResult check(int number) {
    static constexpr std::array<std::pair<std::string_view, void (Trials::*)()>, promiseCount> promises{{
        {"run", &Trials::tryRuns},
        {"device", &Trials::tryDevices},
        {"batch", &Trials::tryBatches},
        {"sharding and layout", &Trials::tryShards},
        {"query cuts", &Trials::tryQueryCuts},
        {"masked keys", &Trials::tryMaskedKeys},
        {"storage", &Trials::tryStorage},
        {"what precedes", &Trials::tryPadding},
    }};
    const auto [subject, method] = promises.at(number - 1);
    outcome = {.number = number, .subject = subject};
    tried.clear();
    obstacle = "the graph has no attention node with queries";
    if (engine.backend() == Backend::Eager)
      obstacle = "the promises are about compiled kernels";
    else
      (this->*method)();
    if (outcome.verdict == Verdict::NotTried)
      outcome.detail = obstacle;
    else if (outcome.verdict == Verdict::Holds)
      for (const std::string& trial : tried)
        outcome.detail += (outcome.detail.empty() ? "" : "; ") + trial;
    return outcome;
  }

private:
  void attempt(const std::string& what, const std::function<std::optional<BitDifference>()>& trial) {
    if (outcome.verdict == Verdict::Broken)
      return;
    try {
      outcome.difference = trial();
      outcome.verdict = outcome.difference ? Verdict::Broken : Verdict::Holds;
      if (outcome.difference)
        outcome.detail = fmt::format("{}: {}", what, describe(*outcome.difference));
      else if (std::ranges::count(tried, what) == 0)
        tried.push_back(what);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::CheckFailed)
        throw;
      outcome.verdict = Verdict::Broken;
      outcome.detail = fmt::format("{}: {}", what, error.what());
    }
  }

  void vary(const std::string& what, const Variation& variation, const TensorMap& expected) {
    attempt(what, [&] { return compareBits(expected, engine.run(graph, inputs, grad, variation)); });
  }

  void rearrange(const std::string& what, const AttentionProbe& probe, const std::vector<Sequence>& batch) {
    attempt(what, [&] { return probe.compare(batch, probe.storage()); });
  }

  uint64_t nextSeed() { return engine.options().emulator.scheduleSeed + ++seedsUsed; }

  void tryRuns() {
    const bool emulated = engine.backend() == Backend::Emulator;
    const int runs = emulated ? 3 : 20;
    for (int run = 0; run < runs; ++run)
      vary(fmt::format("{} {}, on other old memory", runs, emulated ? "shuffled schedules" : "more runs"),
           {.staging = {.poison = static_cast<uint8_t>(run * 0x3f)}, .scheduleSeed = nextSeed()}, results);
  }

  void tryDevices() {
    const std::string& target = engine.options().backend.target;
    if (engine.backend() == Backend::Emulator) {
      const uint32_t chip = emulator::computeUnitsOf(target);
      for (const uint32_t units : {chip / 8, 3U})
        vary(fmt::format("{} compute units", units), {.scheduleSeed = nextSeed(), .computeUnits = units},
             results);
      return;
    }
    obstacle = fmt::format("there is one {} here; compare the checksums of `run` across machines", target);
    std::vector<std::shared_ptr<Gpu>> gpus;
    for (int index = 0; index < countGpus(vendorOf(target)); ++index)
      if (auto gpu = openGpu(vendorOf(target), index); gpu->info().target == target)
        gpus.push_back(std::move(gpu));
    if (gpus.size() > 1)
      for (const auto& gpu : gpus)
        vary(fmt::format("{} GPUs", gpus.size()), {.gpu = gpu}, results);
  }

  void tryBatches() {
    for (const AttentionProbe& probe : probes()) {
      const Sequence& largest = probe.sequences().front();
      rearrange("a sequence alone", probe, {largest});
      // Packed sequences also move to where no tile starts.
      Sequence stranger = probe.storage() == Storage::Packed
                              ? withQueries(largest, 0, (largest.queryCount() + 2) / 3)
                              : largest;
      stranger.expected.clear();
      for (const char* name : {"query", "key", "value"})
        stranger.inputs[name] = filler(stranger.inputs[name].dtype(), stranger.inputs[name].shape(), 4);
      std::vector<Sequence> batch{stranger};
      batch.insert(batch.end(), probe.sequences().rbegin(), probe.sequences().rend());
      rearrange("reordered, behind a new neighbour", probe, batch);
    }
    for (const Node& node : graph.nodes)
      if (const auto* linear = std::get_if<LinearNode>(&node))
        tryRowAlone(*linear);
  }

  void tryRowAlone(const LinearNode& node) {
    const auto valueOf = [&](TensorId id) { return values().at(graph.tensors[id].name); };
    const Tensor input = valueOf(node.input);
    if (input.elementCount() == 0)
      return;
    const int64_t depth = input.shape().back();
    const int64_t rows = input.elementCount() / depth;
    const TensorView matrix{input.data(), input.dtype(), {rows, depth}, {depth, 1}};
    Tensor weight = valueOf(node.weight);
    if (const std::vector<int64_t> stacked = weight.shape(); stacked.size() == 3) {
      if (stacked[0] == 0)
        return;
      weight = copyOf({weight.data(), weight.dtype(), {stacked[1], depth}, {depth, 1}});
    }
    TensorMap operands{{"input", copyOf(matrix)}, {"weight", weight}};
    if (node.bias)
      operands["bias"] = valueOf(*node.bias);
    attempt("a linear node's last row alone", [&] {
      const Graph probe = probeGraph(graph, node);
      const Tensor whole = engine.run(probe, operands, false).at("out");
      operands["input"] = copyOf(narrow(matrix, 0, rows - 1, 1));
      auto difference =
          compareBits(graph.tensors[node.out].name, copyOf(narrow(whole.view(), 0, rows - 1, 1)),
                      engine.run(probe, operands, false).at("out"));
      if (difference)
        difference->index[0] = rows - 1;
      return difference;
    });
  }

  void tryShards() {
    for (const AttentionProbe& probe : probes())
      if (const Sequence& largest = probe.sequences().front(); largest.keyHeadCount() > 1)
        rearrange("the last KV head alone", probe, {withKeyHead(largest, largest.keyHeadCount() - 1)});
    // Nothing is promised here of the gradient of a tensor that a mod captures.
    TensorMap promised = results;
    for (const Node& node : graph.nodes)
      if (const auto* attention = std::get_if<AttentionNode>(&node))
        for (const TensorId id : capturedBy(*attention))
          promised.erase(gradientName(graph.tensors[id]));
    vary("transposed", {.staging = {.layout = Layout::Transposed}}, promised);
    vary("unaligned with gaps", {.staging = {.layout = Layout::Scattered}}, promised);
  }

  void tryQueryCuts() {
    for (const AttentionProbe& probe : probes()) {
      const Sequence& largest = probe.sequences().front();
      const int64_t length = largest.queryCount();
      if (length == 1) {
        rearrange("the token in a prefill", probe, {withLaterQueries(largest, 70)});
        continue;
      }
      const int64_t cut = std::min((length / 3) | 1, length - 1);
      for (const auto& [first, count] : {std::pair(int64_t{0}, cut), std::pair(cut, length - cut)})
        rearrange("two chunks", probe, {withQueries(largest, first, count)});
      for (const int64_t row : {length / 2, length - 1})
        rearrange("single tokens", probe, {withQueries(largest, row, 1)});
    }
  }

  void tryMaskedKeys() {
    for (const AttentionProbe& probe : probes()) {
      rearrange("9 more of NaN", probe, {withMaskedKeys(probe.sequences().front(), 9, NAN)});
      Sequence longer = withMaskedKeys(probe.sequences().front(), 203, 8);
      rearrange("203 more keys", probe, {longer});
      longer.place[PlaceOpenRows] = 1;
      if (longer.queryCount() > 1)
        rearrange("no tile skipped", probe, {longer});
    }
  }

  void tryStorage() {
    for (const AttentionProbe& probe : probes()) {
      for (const Storage storage : {Storage::Dense, Storage::Packed})
        if (storage != probe.storage())
          attempt(std::string(nameOf(storage)), [&] { return probe.compare(probe.sequences(), storage); });
      for (const int64_t pageSize : {7, 256})
        attempt(fmt::format("pages of {}", pageSize),
                [&] { return probe.compare({probe.sequences().front()}, Storage::Paged, pageSize); });
    }
  }

  void tryPadding() {
    for (const AttentionProbe& probe : probes())
      rearrange("37 positions in front", probe,
                {behindPadding(probe.sequences().front(), 37, !probe.mayReadAcrossOrigins())});
  }

  /// The inputs, and each node's results as eager gives them.
  const TensorMap& values() {
    if (!allValues.empty())
      return allValues;
    allValues = inputs;
    if (graph.nodes.size() > 1) {
      Graph exposed = graph;
      exposed.outputs.clear();
      for (const Node& node : graph.nodes)
        for (const TensorId id : resultsOf(node))
          exposed.outputs.push_back(id);
      allValues.merge(runEager(exposed, inputs, false));
    }
    return allValues;
  }

  const std::vector<AttentionProbe>& probes() {
    if (!attentionProbes) {
      std::vector<AttentionProbe> found;
      for (const Node& node : graph.nodes)
        if (const auto* attention = std::get_if<AttentionNode>(&node))
          if (found.emplace_back(engine, graph, *attention, values(), results, grad).sequences().empty())
            found.pop_back();
      attentionProbes.emplace(std::move(found));
    }
    return *attentionProbes;
  }

  Engine& engine;
  const Graph& graph;
  const TensorMap& inputs;
  bool grad;
  const TensorMap& results;
  TensorMap allValues;
  std::optional<std::vector<AttentionProbe>> attentionProbes;
  uint64_t seedsUsed = 0;

  PromiseResult outcome;
  std::vector<std::string> tried;
  std::string obstacle;
};

std::string_view nameOf(Verdict verdict) {
  return verdict == Verdict::Holds ? "holds" : verdict == Verdict::Broken ? "broken" : "not tried";
}

PromiseChecker::PromiseChecker(Engine& engine, const Graph& graph, const TensorMap& inputs, bool grad,
                               const TensorMap& results)
    : trials(std::make_unique<Trials>(engine, graph, inputs, grad, results)) {}

PromiseChecker::~PromiseChecker() = default;

PromiseResult PromiseChecker::check(int number) {
  return trials->check(number);
}

} // namespace samebits::check
