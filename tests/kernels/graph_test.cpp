// Graphs of map nodes, and of several nodes.

#include "frontend/parse.h"
#include "runtime/eager/eager.h"
#include "tests/expect_error.h"
#include "tests/kernels/harness.h"

#include <limits>

namespace samebits {
namespace {

using Graphs = KernelTest;
ON_AMD_TARGETS(Graphs);

const Graph& lookup() {
  static const Graph graph =
      graphOf("table f32 5; at i32 N i0 * i0 % 13 - 6", mapOf("y", "N", "table[at[i0]]"), R"("y")");
  return graph;
}

TEST_P(Graphs, AScatteredGradientKeepsItsBitsAndDriftsWhenFast) {
  const TensorMap inputs = inputsFor(lookup(), {{"N", 3000}});
  const TensorMap ordered = run(lookup(), inputs, withGradients);
  const TensorMap fast = engine(/*fast=*/true).run(lookup(), inputs, withGradients);
  EXPECT_TRUE(matchesEager(lookup(), inputs, withGradients, ordered));
  EXPECT_TRUE(matchesEager(lookup(), inputs, withGradients, fast));
  EXPECT_TRUE(sameBits(ordered, run(lookup(), inputs, withGradients, {.scheduleSeed = 2})));
  EXPECT_FALSE(
      sameBits(fast, engine(/*fast=*/true).run(lookup(), inputs, withGradients, {.scheduleSeed = 2})));
}

TEST_P(Graphs, AScatteredGradientSumsSpecialValuesAsFloatsDo) {
  constexpr double inf = std::numeric_limits<double>::infinity();
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  const TensorMap given{
      {"at", tensorOf(DType::I32, {12}, {0, 0, 0, 1, 1, 1, 2, 2, 3, 3, 4, 4})},
      {"grad_y",
       tensorOf(DType::F32, {12}, {inf, inf, -inf, -inf, 1, -inf, nan, 1, 0x1p-149, 0x1p-140, 3e38, 3e38})}};
  EXPECT_TRUE(
      sameBits({{"grad_table", tensorOf(DType::F32, {5}, {nan, -inf, nan, 0x1p-149 + 0x1p-140, inf})}},
               run(lookup(), inputsFor(lookup(), {}, given), withGradients)));
}

TEST_P(Graphs, TensorsMayHaveNoAxesNoElementsOrNoReader) {
  const Graph graph =
      graphOf("s f32; none f32 0,3; unread bf16 4; x f16 3",
              mapOf("scalar", "", "s * x[1] + none[0, 0]") + mapOf("twin", "", "s * x[1] + none[0, 0]") +
                  mapOf("empty", "3,0", "none[i1, i0] + s") + mapOf("zeros", "4", "0.0", "bf16") +
                  mapOf("count", "3", "i0 + (s > 0)", "i64") + mapOf("dead", "3", "x[i0]"),
              R"("scalar", "twin", "empty", "zeros", "count")");
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph), withGradients));
}

TEST_P(Graphs, ANormTakesWorkLinearInItsWidth) {
  const std::string layerNorm = "mean = sum(x[i0, j] for j in range(4096)) / 4096; "
                                "variance = sum((x[i0, j] - mean) ** 2 for j in range(4096)) / 4096; "
                                "(x[i0, i1] - mean) * rsqrt(variance + 1e-6) * gain[i1]";
  const Graph graph =
      graphOf("x bf16 1,4096; gain f32 4096", mapOf("y", "1,4096", layerNorm, "bf16"), R"("y")");
  const TensorMap inputs = inputsFor(graph);
  Work work;
  EXPECT_TRUE(matchesEager(graph, inputs, withGradients, runCounted(graph, inputs, withGradients, work)));
  uint64_t bytes = 0;
  for (const auto& [label, statistics] : work)
    bytes += statistics.globalBytesRead;
  EXPECT_LT(bytes, 4096U * 512);
}

TEST_P(Graphs, LongSumsKeepTheirOrderAndMeaning) {
  // With a negated and a float counter; nested; alike in every term; unlike; and on a side not taken.
  const Graph graph = graphOf("x f32 3,40; w f32 5,40",
                              mapOf("y", "3,5",
                                    "sum(x[i0, -j] * w[i1, j] * j + x[0, 39] for j in range(40)) + "
                                    "sum(sum(x[k, j] * w[i1, k] for k in range(3)) for j in range(33)) + "
                                    "sum(w[0, 0] for j in range(32)) + "
                                    "sum(x[i0, j] if j else 2.0 for j in range(32)) + "
                                    "(sum(sqrt(x[i0, j]) for j in range(40)) if i1 > 9 else 0)"),
                              R"("y")");
  const TensorMap inputs = inputsFor(graph);
  const TensorMap results = run(graph, inputs, withGradients);
  EXPECT_TRUE(sameBits(runEager(graph, inputs, forwardOnly), results));
  EXPECT_TRUE(matchesEager(graph, inputs, withGradients, results));
}

TEST_P(Graphs, ALongChainOfMapsCompiles) {
  std::string nodes;
  for (int i = 0; i < 200; ++i)
    nodes += mapOf(fmt::format("y{}", i + 1), "8", fmt::format("y{}[7 - i0] + i0", i));
  const Graph graph = graphOf("y0 f32 8", nodes, R"("y200")");
  const TensorMap inputs = inputsFor(graph);
  EXPECT_TRUE(sameBits(runEager(graph, inputs, forwardOnly), run(graph, inputs, forwardOnly)));
}

TEST_P(Graphs, HundredsOfNodesMayReadOneInputThatWantsAGradient) {
  std::string nodes;
  std::string outputs;
  for (int node = 0; node < 180; ++node) {
    nodes += mapOf(fmt::format("y{}", node), "3", "x[i0] * 2");
    outputs += fmt::format(R"("y{}",)", node);
  }
  const Graph graph = graphOf("x f32 3", nodes, outputs);
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph), withGradients));
}

TEST_P(Graphs, AMapOfTooManyTensorsIsRefusedAtItsPlace) {
  std::string inputs = "x f32 2,2";
  std::string sum = "s = x[i0, i1]; ";
  for (int i = 0; i < 200; ++i) {
    inputs += fmt::format("; x{} f32 2,2", i);
    sum += fmt::format("s = s + x{}[i0, i1]; ", i);
  }
  const Graph graph = graphOf(inputs, mapOf("y", "2,2", sum + "s"), R"("y")");
  const auto compile = [&] { programOf(graph, forwardOnly); };
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "g.json:1:", compile));
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "too many tensors", compile));
}

TEST_P(Graphs, ALlamaBlockMatchesEager) {
  const Graph graph = loadGraph(SAMEBITS_SOURCE_DIR "/examples/llama_block.json");
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph, {{"S", 37}}), withGradients));
}

} // namespace
} // namespace samebits
