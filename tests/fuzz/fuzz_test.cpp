#include "frontend/parse.h"
#include "fuzz/campaign.h"
#include "fuzz/readers/readers.h"
#include "runtime/eager/eager.h"
#include "runtime/safetensors.h"

#include <gtest/gtest.h>

#include <cmath>
#include <unistd.h>

namespace samebits::fuzz {
namespace {

/// Changes what is run, as a faulty pass would, while the fuzzer still holds the right graph.
struct Miscompile {
  const char* name;
  void (*plant)(Node& node, const Graph& graph, TensorMap& inputs);
};

class MiscompilingEngine : public Engine {
public:
  MiscompilingEngine(const EngineOptions& options, Miscompile fault) : Engine(options), fault(fault) {}

  TensorMap run(const Graph& graph, const TensorMap& inputs, bool grad, const Variation& variation) override {
    Graph wrongGraph = graph;
    TensorMap wrongInputs = inputs;
    for (Node& node : wrongGraph.nodes)
      fault.plant(node, graph, wrongInputs);
    return Engine::run(wrongGraph, wrongInputs, grad, variation);
  }

private:
  Miscompile fault;
};

void rewriteMask(Node& node, void (*rewrite)(ExprNode&)) {
  if (auto* attention = std::get_if<AttentionNode>(&node); attention && attention->maskMod)
    for (ExprNode& term : attention->maskMod->nodes)
      rewrite(term);
}

const auto miscompiles = std::to_array<Miscompile>({
    {"MaskLosesItsDiagonal",
     [](Node& node, const Graph&, TensorMap&) {
       rewriteMask(node, [](ExprNode& term) {
         term.op = term.op == ExprOp::GreaterEqual ? ExprOp::Greater : term.op;
       });
     }},
    {"KeyLengthIsTheQueryLength",
     [](Node& node, const Graph&, TensorMap&) {
       rewriteMask(node, [](ExprNode& term) {
         if (term.op == ExprOp::Variable && term.integer == static_cast<int>(ModVariable::KeyLength))
           term.integer = static_cast<int>(ModVariable::QueryLength);
       });
     }},
    {"ScaleComesFromTheValueSize",
     [](Node& node, const Graph& graph, TensorMap&) {
       const auto width = [&](TensorId id) {
         return static_cast<double>(graph.tensors[id].shape.back().literal);
       };
       if (auto* attention = std::get_if<AttentionNode>(&node))
         attention->scale *= std::sqrt(width(attention->key) / width(attention->value));
     }},
    {"BiasIsDropped",
     [](Node& node, const Graph&, TensorMap&) {
       if (auto* linear = std::get_if<LinearNode>(&node))
         linear->bias.reset();
     }},
    {"BackwardIgnoresLse", [](Node&, const Graph&, TensorMap& inputs) { inputs.erase("grad_lse"); }},
});

std::unique_ptr<Engine> honestEngine(const EngineOptions& options) {
  return std::make_unique<Engine>(options);
}

std::optional<Shrunk> firstFailure(Tester& tester, int shrinkAttempts) {
  for (uint64_t seed = 0; seed < 100; ++seed)
    if (auto found = testSeed(seed, Mode::Graphs, tester, shrinkAttempts))
      return found;
  return std::nullopt;
}

class PlantedMiscompile : public testing::TestWithParam<Miscompile> {};

// Eager runs the wrong graphs, which spares hundreds of compiles. SAMEBITS_BACKEND=emulator compiles them.
TEST_P(PlantedMiscompile, IsFoundAndShrunkToSmallFilesThatShowIt) {
  const EngineOptions options{.backend = chooseBackend({}), .useCache = false};
  Tester tester(options, [](const EngineOptions& settings) {
    return std::make_unique<MiscompilingEngine>(settings, GetParam());
  });
  const std::optional<Shrunk> found = firstFailure(tester, 300);
  ASSERT_TRUE(found);
  const std::filesystem::path folder = fmt::format("{}samebits fuzz-{}", testing::TempDir(), getpid());
  const std::string command = saveCase(found->smallest, folder, options);
  Case saved = found->smallest;
  saved.graphText = readGraphText(folder / "graph.json");
  saved.inputs = readSafetensors(folder / "inputs.safetensors");
  std::filesystem::remove_all(folder);

  SCOPED_TRACE(saved.graphText);
  EXPECT_TRUE(command.starts_with(fmt::format("samebits check '{}/graph.json' --inputs", folder.string())));
  EXPECT_TRUE(tester.test(saved));
  EXPECT_FALSE(Tester(options, honestEngine).test(saved));
  EXPECT_LE(parseGraph(saved.graphText, "").nodes.size(), 2);
  for (const auto& [name, tensor] : saved.inputs)
    EXPECT_LE(tensor.elementCount(), 32) << name;
}

INSTANTIATE_TEST_SUITE_P(Fuzzer, PlantedMiscompile, testing::ValuesIn(miscompiles),
                         [](const auto& info) { return info.param.name; });

EngineOptions emulated(const std::string& target) {
  return {.backend = chooseBackend({.backend = "emulator", .target = target}), .useCache = false};
}

/// Runs the real kernels, from a plan whose last launch has a grid of one workgroup.
class ShortGridEngine : public Engine {
public:
  using Engine::Engine;

  TensorMap run(const Graph& graph, const TensorMap& inputs, bool grad, const Variation& variation) override {
    auto wrong = std::make_shared<CompiledProgram>(*compile(graph, grad).compiled);
    Plan& plan = wrong->program.forward;
    plan.launches.back().grid.fill(static_cast<PlanValueId>(plan.values.size()));
    plan.values.push_back({PlanValue::Op::Constant, 1});
    adopt(graph, grad, wrong);
    return Engine::run(graph, inputs, grad, variation);
  }
};

TEST(Fuzzer, FindsAFaultInThePlan) {
  Tester tester(emulated("gfx942"),
                [](const EngineOptions& options) { return std::make_unique<ShortGridEngine>(options); });
  EXPECT_TRUE(firstFailure(tester, 0));
}

/// Right to within a bit, which changes with the schedule.
class DriftingEngine : public Engine {
public:
  using Engine::Engine;

  TensorMap run(const Graph& graph, const TensorMap& inputs, bool grad, const Variation& variation) override {
    TensorMap results = runEager(graph, inputs, grad);
    if (const Tensor& last = results.rbegin()->second; variation.scheduleSeed && last.elementCount() > 0)
      last.data()[0] ^= std::byte{1};
    return results;
  }
};

TEST(Fuzzer, FindsABrokenPromise) {
  Tester tester(emulated("gfx942"),
                [](const EngineOptions& options) { return std::make_unique<DriftingEngine>(options); });
  const std::optional<Shrunk> found = firstFailure(tester, 0);
  ASSERT_TRUE(found);
  EXPECT_EQ(found->failure.kind, Failure::Kind::Promise) << found->failure.message;
}

TEST(Fuzzer, FindsNothingInASeededSample) {
  uint64_t seed = 0;
  for (const std::string target : {"gfx942", "gfx950"}) {
    Tester tester(emulated(target), honestEngine);
    for (const Mode mode :
         {Mode::Sweep, Mode::Graphs, Mode::Graphs, Mode::Graphs, Mode::Graphs, Mode::Graphs, Mode::Graphs})
      if (const auto failed = testSeed(++seed, mode, tester, 0))
        ADD_FAILURE() << failed->failure.message << "\nsamebits fuzz --count 1 --target " << target
                      << " --seed " << seed << (mode == Mode::Sweep ? " --sweep" : "");
  }
}

TEST(Fuzzer, GeneratesValidCasesThatRepeatAndCoverTheFormat) {
  std::string all;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    Choices choices(seed, 0);
    const std::string text = generateCase(Mode::Graphs, choices).graphText;
    Choices replay = choices.replaying(choices.record());
    EXPECT_EQ(generateCase(Mode::Graphs, replay).graphText, text);
    EXPECT_NO_THROW(parseGraph(text, "")) << text;
    all += text;
  }
  for (const char* feature : {"cu_seqlens_kv", "page_table", "sinks", "bias", "merged", "-inf", "-1e30",
                              "range(", "doc[", "i64", "false", "reduce", "origin"})
    EXPECT_NE(all.find(feature), std::string::npos) << feature;
}

TEST(Fuzzer, JunitReportsEscapeTheirText) {
  const std::string xml =
      printJunit("s", {{1, 0.5}, {2, 1, Failure{Failure::Kind::Fault, "a < \"b\""}, "c & d"}});
  EXPECT_NE(xml.find(R"(tests="2" failures="1")"), std::string::npos) << xml;
  EXPECT_NE(xml.find(R"(<failure type="fault" message="a &#60; &#34;b&#34;">c &#38; d</failure>)"),
            std::string::npos)
      << xml;
}

TEST(Readers, SurviveDamage) {
  const std::string graph = readGraphText(SAMEBITS_SOURCE_DIR "/examples/relative_bias.json");
  const std::string header = R"({"t":{"dtype":"F16","shape":[1,2],"data_offsets":[0,4]}})";
  const std::string tensors =
      std::string(1, static_cast<char>(header.size())) + std::string(7, '\0') + header + "1234";
  const std::vector<std::pair<bool (*)(std::string_view), std::string>> readers{
      {feedGraph, graph},
      {feedExpression, "d = q_idx - kv_idx; score * t + sum(table[i, doc[d] % 3] ** 2 for i in range(2)) if "
                       "d >= 0 else -inf"},
      {feedSafetensors, tensors},
  };
  Random random(0);
  for (const auto& [feed, sample] : readers) {
    EXPECT_TRUE(feed(sample)) << sample;
    int refused = 0;
    for (int trial = 0; trial < 1000; ++trial) {
      std::string bytes = sample;
      const auto anywhere = [&] { return random.below(std::ssize(sample)); };
      bytes.replace(anywhere(), random.below(3), sample.substr(anywhere(), random.below(4)));
      refused += !feed(bytes);
    }
    EXPECT_GT(refused, 300);
  }
  EXPECT_FALSE(feedBundle(R"({"format": "samebits-bundle", "version": 1})"));
}

} // namespace
} // namespace samebits::fuzz
