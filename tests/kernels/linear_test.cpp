#include "runtime/eager/eager.h"
#include "tests/expect_error.h"
#include "tests/kernels/harness.h"

#include <algorithm>
#include <cmath>

namespace samebits {
namespace {

using Linears = KernelTest;
ON_AMD_TARGETS(Linears);

const std::string linear = R"({"op": "linear", "input": "x", "weight": "w", "out": "y"},)";
const std::string linearWithBias =
    R"({"op": "linear", "input": "x", "weight": "w", "bias": "c", "out": "y"},)";

const Graph& namedLinear() {
  static const Graph graph = graphOf("x bf16 B,M,K; w bf16 N,K; c f32 N", linearWithBias, R"("y")");
  return graph;
}

const Graph& batchedLinear() {
  static const Graph graph = graphOf("x bf16 G,M,K; w bf16 G,N,K", linear, R"("y")");
  return graph;
}

TensorMap linearInputs(int64_t batch, int64_t rows, int64_t columns, int64_t depth) {
  return inputsFor(namedLinear(), {{"B", batch}, {"M", rows}, {"N", columns}, {"K", depth}});
}

TEST_P(Linears, MatchEagerAtAnySize) {
  for (const TensorMap& inputs :
       {linearInputs(1, 1, 1, 1), linearInputs(2, 67, 131, 59), linearInputs(1, 3, 8, 2120),
        linearInputs(0, 3, 8, 8), linearInputs(1, 3, 0, 8), linearInputs(1, 3, 8, 0)})
    EXPECT_TRUE(runsLikeEager(namedLinear(), inputs, withGradients))
        << describeShape(inputs.at("x").shape()) << " by " << describeShape(inputs.at("w").shape());
}

TEST_P(Linears, KeepTheirBitsInAnyBatchLayoutAndSchedule) {
  const TensorMap inputs = linearInputs(4, 50, 40, 72);
  const TensorMap whole = run(namedLinear(), inputs, withGradients);
  for (const Layout layout : {Layout::Transposed, Layout::Scattered})
    EXPECT_TRUE(sameBits(whole, run(namedLinear(), inputs, withGradients, {{layout}, /*scheduleSeed=*/7})));
  TensorMap last = sliced({{"x", inputs.at("x")}, {"grad_y", inputs.at("grad_y")}}, 0, 3, 1);
  last.insert(inputs.begin(), inputs.end());
  EXPECT_TRUE(sameBits(sliced({{"y", whole.at("y")}, {"grad_x", whole.at("grad_x")}}, 0, 3, 1),
                       run(namedLinear(), last, withGradients)));
}

TEST_P(Linears, WithoutABiasTakeVectorsAndTheirOwnInput) {
  const Graph vector = graphOf("x f16 20; w f16 5,20", linear, R"("y")");
  EXPECT_TRUE(runsLikeEager(vector, inputsFor(vector), withGradients));
  const Graph square =
      graphOf("x f32 33,33", R"({"op": "linear", "input": "x", "weight": "x", "out": "y"})", R"("y")");
  EXPECT_TRUE(runsLikeEager(square, inputsFor(square), withGradients));
}

TEST_P(Linears, ABiasGradientOfManyRowsKeepsItsDigitsWhenFast) {
  const Graph graph = wanting(graphOf("x f32 4000,4; w f32 32,4; c f32 32", linearWithBias, R"("y")"), {"c"});
  const TensorMap inputs = inputsFor(graph);
  EXPECT_TRUE(
      matchesEager(graph, inputs, withGradients, engine(/*fast=*/true).run(graph, inputs, withGradients)));
}

TEST_P(Linears, GiveTheSameBitsWhenEachPartHasAWorkgroup) {
  TensorMap inputs = inputsFor(batchedLinear(), {{"G", 1}, {"M", 130}, {"N", 50}, {"K", 2120}});
  Work whole;
  Work split;
  const TensorMap expected = runCounted(batchedLinear(), inputs, forwardOnly, whole);
  inputs.at("w") = copyOf({inputs.at("w").data(), DType::BF16, {50, 2120}, {2120, 1}});
  inputs.emplace("c", tensorOf(DType::F32, {50}, std::vector<double>(50)));
  EXPECT_TRUE(sameBits(expected, runCounted(namedLinear(), inputs, forwardOnly, split)));
  EXPECT_FALSE(whole.contains("add_parts"));
  EXPECT_TRUE(split.contains("add_parts"));
}

TEST_P(Linears, AreTheOrderedSumOfTheirParts) {
  const std::string declarations = "x bf16 5,128; w bf16 9,128";
  auto half = [](const std::string& number) {
    const std::string column = "[i0, i1 + 64 * " + number + "]";
    return mapOf("x" + number, "5,64", "x" + column, "bf16") +
           mapOf("w" + number, "9,64", "w" + column, "bf16") +
           fmt::format(
               R"({{"op": "linear", "input": "x{0}", "weight": "w{0}", "parts": 1, "dtype": "f32", "out": "y{0}"}},)",
               number);
  };
  auto whole = [&](int parts) {
    return graphOf(
        declarations,
        fmt::format(
            R"({{"op": "linear", "input": "x", "weight": "w", "parts": {}, "dtype": "f32", "out": "y"}},)",
            parts),
        R"("y")");
  };
  const Graph halves =
      graphOf(declarations, half("0") + half("1") + mapOf("y", "5,9", "y0[i0, i1] + y1[i0, i1]"), R"("y")");
  const TensorMap inputs = inputsFor(halves);
  EXPECT_TRUE(sameBits(run(halves, inputs, forwardOnly), run(whole(8), inputs, forwardOnly)));
  EXPECT_TRUE(sameBits(runEager(halves, inputs, forwardOnly), runEager(whole(8), inputs, forwardOnly)));
  const TensorMap inOnePart = run(whole(1), inputs, withGradients);
  EXPECT_TRUE(matchesEager(whole(1), inputs, withGradients, inOnePart));
  EXPECT_FALSE(sameBits(run(halves, inputs, forwardOnly), inOnePart));
}

TEST_P(Linears, TakeABatchOfMatrices) {
  const Graph& graph = batchedLinear();
  for (const SizeValues& sizes : {SizeValues{{"G", 3}, {"M", 131}, {"N", 37}, {"K", 75}},
                                  SizeValues{{"G", 0}, {"M", 2}, {"N", 8}, {"K", 8}},
                                  SizeValues{{"G", 2}, {"M", 0}, {"N", 8}, {"K", 8}}})
    EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph, sizes), withGradients));
  const TensorMap inputs = inputsFor(graph, {{"G", 3}, {"M", 20}, {"N", 16}, {"K", 136}});
  const TensorMap whole = run(graph, inputs, withGradients, {{Layout::Transposed}});
  EXPECT_TRUE(sameBits(sliced(whole, 0, 2, 1), run(graph, sliced(inputs, 0, 2, 1), withGradients)));
}

TEST_P(Linears, GiveEachGroupOfRowsTheBitsThatItHasAlone) {
  const Graph graph =
      graphOf("x bf16 T,K; w bf16 G,N,K; ends i32 G i0 // 2 * 135 + 3",
              R"({"op": "linear", "input": "x", "weight": "w", "offsets": "ends", "out": "y"},)", R"("y")");
  TensorMap inputs = inputsFor(graph, {{"T", 150}, {"G", 4}, {"N", 21}, {"K", 136}});
  EXPECT_TRUE(runsLikeEager(graph, inputs, withGradients));

  // The neighbours of the third group, in rows and in weights, are NaN.
  for (const auto& [name, element] :
       {std::pair{"x", 2 * 136}, {"x", 138 * 136}, {"grad_y", 138 * 21}, {"w", 3 * 21 * 136}})
    inputs.at(name).set(element, NAN);
  const TensorMap all = run(graph, inputs, withGradients);
  TensorMap own = sliced({{"x", inputs.at("x")}, {"grad_y", inputs.at("grad_y")}}, 0, 3, 135);
  own.merge(sliced({{"w", inputs.at("w")}, {"ends", inputs.at("ends")}}, 0, 2, 1));
  own.at("ends").set(0, 135);
  TensorMap expected = sliced({{"y", all.at("y")}, {"grad_x", all.at("grad_x")}}, 0, 3, 135);
  expected.merge(sliced({{"grad_w", all.at("grad_w")}}, 0, 2, 1));
  EXPECT_TRUE(sameBits(expected, run(graph, own, withGradients)));
  EXPECT_TRUE(std::ranges::all_of(valuesOf(sliced({{"y", all.at("y")}}, 0, 138, 12).at("y")),
                                  [](double x) { return x == 0; }));

  own.at("ends").set(0, 136);
  EXPECT_TRUE(
      failsWith(ErrorKind::BadInput, "stay within the 135 rows", [&] { runEager(graph, own, forwardOnly); }));
}

} // namespace
} // namespace samebits
