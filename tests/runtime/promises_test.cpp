// The promise checker, against an engine that is not the compiler: eager in f64, which after rounding to
// bf16 keeps every promise, and which can be given any fault.

#include "check/probe_graph.h"
#include "check/promises.h"
#include "frontend/parse.h"
#include "runtime/eager/eager.h"
#include "runtime/made_up.h"

#include <gtest/gtest.h>

namespace samebits {
namespace {

using namespace check;

/// Whether the run should be off by an ULP.
using Fault = std::function<bool(const TensorMap& inputs, const Variation& variation)>;

class ReferenceEngine : public Engine {
public:
  explicit ReferenceEngine(Fault fault)
      : Engine({.backend = {.backend = Backend::Emulator, .target = "gfx942"}}), fault(std::move(fault)) {}

  TensorMap run(const Graph& graph, const TensorMap& inputs, bool grad, const Variation& variation) override {
    TensorMap results = runEager(graph, inputs, grad, {.precision = Precision::F64, .threads = 1});
    if (fault && fault(inputs, variation)) {
      const Tensor& out = results.at(graph.tensors[graph.outputs[0]].name);
      for (int64_t i = 0; i < out.elementCount(); ++i)
        out.data()[i * bytesOf(out.dtype())] ^= std::byte{1};
    }
    return results;
  }

private:
  Fault fault;
};

std::vector<PromiseResult> tryAll(const Graph& graph, bool grad, const Fault& fault,
                                  const MadeUpOptions& options) {
  ReferenceEngine engine(fault);
  const TensorMap inputs = completeInputs(graph, {}, options);
  const TensorMap results = engine.run(graph, inputs, grad, {});
  PromiseChecker checker(engine, graph, inputs, grad, results);
  std::vector<PromiseResult> all;
  for (int number = 1; number <= promiseCount; ++number)
    all.push_back(checker.check(number));
  return all;
}

/// Its mods read everything that a careless slice would change.
Graph nosyGraph() {
  return parseGraph(R"json({"version": 1,
    "inputs": {"q": {"dtype": "bf16", "shape": ["B", 4, "S", 8], "grad": true},
               "k": {"dtype": "bf16", "shape": ["Bk", 2, "T", 8], "grad": true},
               "v": {"dtype": "bf16", "shape": ["Bk", 2, "T", 4], "grad": true},
               "sinks": {"dtype": "f32", "shape": [4]},
               "bias": {"dtype": "f32", "shape": ["B", 4, "S", "T"], "grad": true}},
    "nodes": [{"op": "attention", "query": "q", "key": "k", "value": "v", "out": "o", "lse": "l", "sinks": "sinks",
               "score_mod": "score * (b + 1) / B + bias[b, h, q_idx, -1 - kv_idx] + sin(h * kv_idx + S)",
               "mask_mod": "q_idx + kv_len - q_len >= kv_idx and (kv_idx + b + h) % 5 != 0"}],
    "outputs": ["o", "l"], "sizes": {"B": 3, "Bk": 3, "S": 20, "T": 29}})json",
                    "nosy.json");
}

void expectAllHold(const std::vector<PromiseResult>& all) {
  for (const PromiseResult& promise : all)
    EXPECT_EQ(nameOf(promise.verdict), "holds") << promise.number << " " << promise.detail;
}

TEST(Promises, RaiseNoFalseAlarm) {
  expectAllHold(tryAll(nosyGraph(), true, nullptr, {.gradients = true}));
  expectAllHold(tryAll(nosyGraph(), true, nullptr, {.sizes = {{"Bk", 1}}, .gradients = true}));
  expectAllHold(tryAll(nosyGraph(), true, nullptr, {.sizes = {{"S", 1}}}));
  expectAllHold(tryAll(nosyGraph(), false, nullptr, {.sizes = {{"T", 0}}}));
  for (const std::string name : {"packed", "paged_decode", "llama_block", "merge_by_lse", "top_keys"}) {
    SCOPED_TRACE(name);
    const bool grad = name != "paged_decode";
    expectAllHold(tryAll(loadGraph(SAMEBITS_SOURCE_DIR "/examples/" + name + ".json"), grad, nullptr,
                         {.gradients = grad}));
  }
}

TEST(Promises, SayWhyTheyWereNotTried) {
  const PromiseResult promise = tryAll(nosyGraph(), false, nullptr, {.sizes = {{"S", 0}}}).at(4);
  EXPECT_EQ(promise.verdict, Verdict::NotTried);
  EXPECT_EQ(promise.detail, "the graph has no attention node with queries");
}

TEST(Promises, CatchAFaultOfEachKind) {
  const auto extent = [](const TensorMap& inputs, const char* name, size_t axis) {
    return inputs.contains(name) && inputs.at(name).shape().size() == 4 ? inputs.at(name).shape()[axis] : -1;
  };
  const std::vector<std::pair<int, Fault>> faults{
      {1, [](auto&, const Variation& variation) { return variation.scheduleSeed == 2U; }},
      {1, [](auto&, const Variation& variation) { return variation.staging.poison == 0; }},
      {2, [](auto&, const Variation& variation) { return variation.computeUnits == 38U; }},
      {3, [&](auto& inputs, auto&) { return extent(inputs, "query", 0) == 4; }},
      {4, [&](auto& inputs, auto&) { return extent(inputs, "query", 1) == 2; }},
      {4, [](auto&, const Variation& variation) { return variation.staging.layout == Layout::Scattered; }},
      {5, [&](auto& inputs, auto&) { return extent(inputs, "query", 2) == 1; }},
      {6, [&](auto& inputs, auto&) { return extent(inputs, "key", 2) == 29 + 203; }},
      {6, [&](auto& inputs, auto&) { return extent(inputs, "key", 2) == 29 + 9; }},
      {8, [&](auto& inputs, auto&) { return extent(inputs, "key", 2) == 29 + 37; }},
      {6, [](auto& inputs,
             auto&) { return inputs.contains("place") && inputs.at("place").get(PlaceOpenRows) == 1; }},
      {7, [](auto& inputs, auto&) { return inputs.contains("cu_seqlens_q"); }},
      {7, [&](auto& inputs, auto&) { return extent(inputs, "key", 1) == 7; }}};
  for (const auto& [number, fault] : faults) {
    for (const PromiseResult& promise : tryAll(nosyGraph(), false, fault, {})) {
      ASSERT_EQ(promise.verdict == Verdict::Broken, promise.number == number)
          << number << " " << promise.detail;
      if (promise.number == number)
        EXPECT_TRUE(promise.difference->tensor == "o" && promise.difference->ulps == 1) << promise.detail;
    }
  }
}

TEST(Bits, CountUlpsAcrossZero) {
  Tensor expected(DType::F32, {2, 2});
  Tensor actual(DType::F32, {2, 2});
  EXPECT_FALSE(compareBits("x", expected, actual));
  expected.set(2, 0x1p-149);
  actual.set(2, -0x1p-148);
  actual.set(3, -0.0);
  const BitDifference difference = *compareBits("x", expected, actual);
  EXPECT_EQ(difference.index, (std::vector<int64_t>{1, 0}));
  EXPECT_EQ(difference.ulps, 4U);
  EXPECT_EQ(difference.count, 2);
}

} // namespace
} // namespace samebits
