#include "tests/kernels/harness.h"

#include "check/bits.h"
#include "check/sequence.h"
#include "runtime/eager/compare.h"
#include "runtime/made_up.h"

#include <algorithm>

namespace samebits {

static const std::string causalMask = "q_idx + kv_len - q_len >= kv_idx";

Engine& KernelTest::engine(bool fast) {
  static std::map<std::pair<std::string, bool>, Engine> engines;
  const EngineOptions options{.backend = {.backend = Backend::Emulator, .named = true, .target = GetParam()},
                              .fast = fast,
                              .useCache = false,
                              .emulator = {.scheduleSeed = 1}};
  return engines.try_emplace({GetParam(), fast}, options).first->second;
}

std::shared_ptr<const CompiledProgram> KernelTest::programOf(const Graph& graph, bool grad, bool fast) {
  return engine(fast).compile(graph, grad).compiled;
}

TensorMap KernelTest::run(const Graph& graph, const TensorMap& inputs, bool grad,
                          const Variation& variation) {
  return engine().run(graph, inputs, grad, variation);
}

TensorMap KernelTest::runCounted(const Graph& graph, const TensorMap& inputs, bool grad, Work& work) {
  EmulatorSettings settings{.options = engine().options().emulator};
  settings.execute = [&](const auto& code, const emulator::Launch& launch, auto& memory,
                         const auto& options) {
    work[launch.kernel.substr(0, launch.kernel.rfind('_'))] += emulator::run(code, launch, memory, options);
  };
  // Most tests need the causal program with its backward pass, and it serves for the forward pass too.
  const bool hasBackward = grad || &graph == &causalGraph();
  const Executable executable(graph, programOf(graph, hasBackward),
                              std::make_shared<EmulatedDevice>(GetParam(), settings));
  return runOnDevice(executable, inputs, grad);
}

testing::AssertionResult KernelTest::runsLikeEager(const Graph& graph, const TensorMap& inputs, bool grad) {
  return matchesEager(graph, inputs, grad, run(graph, inputs, grad));
}

const Graph& causalGraph() {
  static const Graph graph = graphOf("q bf16 B,H,Lq,128; k bf16 Bkv,Hkv,Lkv,128; v bf16 Bkv,Hkv,Lkv,128",
                                     attentionOf(field("mask_mod", causalMask)), outAndLse);
  return graph;
}

const Graph& pagedCausalGraph() {
  static const Graph graph = wanting(
      graphOf(
          "q bf16 B,H,1,128; k bf16 Pages,Size,Hkv,128; v bf16 Pages,Size,Hkv,128; table i32 B,P; lens i32 B",
          attentionOf(field("mask_mod", causalMask) + field("page_table", "table") +
                      field("kv_lens", "lens")),
          outAndLse),
      {});
  return graph;
}

TensorMap causalInputs(int64_t batch, int64_t heads, int64_t keyHeads, int64_t queries, int64_t keys) {
  return inputsFor(
      causalGraph(),
      {{"B", batch}, {"Bkv", batch}, {"H", heads}, {"Hkv", keyHeads}, {"Lq", queries}, {"Lkv", keys}});
}

TensorMap inputsFor(const Graph& graph, const SizeValues& sizes, const TensorMap& given) {
  return completeInputs(graph, given, {.sizes = sizes, .gradients = true});
}

Graph wanting(Graph graph, const std::vector<std::string>& names) {
  for (TensorDecl& tensor : graph.tensors)
    tensor.wantsGrad = std::ranges::count(names, tensor.name) > 0;
  return graph;
}

std::string field(const std::string& key, const std::string& value) {
  return fmt::format(R"("{}": "{}",)", key, value);
}

TensorMap sliced(const TensorMap& tensors, size_t axis, int64_t first, int64_t count) {
  TensorMap slices;
  for (const auto& [name, tensor] : tensors)
    slices[name] = copyOf(narrow(tensor.view(), axis, first, count));
  return slices;
}

testing::AssertionResult matchesEager(const Graph& graph, const TensorMap& inputs, bool grad,
                                      const TensorMap& results) {
  std::string failures;
  for (const Comparison& comparison : compareResults(computeReference(graph, inputs, grad), results))
    if (!comparison.passed)
      failures += '\n' + describe(comparison);
  return failures.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << failures;
}

testing::AssertionResult sameBits(const TensorMap& expected, const TensorMap& actual) {
  if (expected.empty())
    return testing::AssertionFailure() << "nothing is compared";
  for (const auto& [name, tensor] : expected)
    if (const auto difference = compareBits(name, tensor, actual.at(name)))
      return testing::AssertionFailure() << describe(*difference);
  return testing::AssertionSuccess();
}

} // namespace samebits
