// Attention in other types, head sizes and storage, and with mods. Literal shapes leave out the kernels that
// they cannot need, which saves compiling them.

#include "check/promises.h"
#include "tests/expect_error.h"
#include "tests/kernels/harness.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace samebits {
namespace {

using Variants = KernelTest;
ON_AMD_TARGETS(Variants);

const std::string causal = field("mask_mod", "q_idx >= kv_idx");

/// Two heads on one key head.
std::string operands(const std::string& type, int queries, int keys, int headSize, int valueSize) {
  return fmt::format("q {0} 1,2,{1},{3}; k {0} 1,1,{2},{3}; v {0} 1,1,{2},{4}", type, queries, keys, headSize,
                     valueSize);
}

TEST_P(Variants, TypesAndHeadSizesMatchEager) {
  for (const std::string& inputs : {operands("f32", 70, 75, 1, 1), operands("f16", 70, 75, 59, 59),
                                    operands("bf16", 70, 75, 192, 128), operands("f16", 70, 75, 256, 256)}) {
    const Graph graph = graphOf(inputs, attentionOf(causal), outAndLse);
    EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph), withGradients)) << inputs;
  }
}

TEST_P(Variants, TheLargestTilesFitSharedMemory) {
  const Graph graph = wanting(graphOf(operands("f32", 40, 70, 256, 256), attentionOf(""), outAndLse), {"v"});
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph), withGradients));
}

TEST_P(Variants, KernelsThatSpillMatchEager) {
  // For gfx942, LLVM 21 loses a word of this one's if it may split a spill.
  const std::string mod = "sum(score / (j + 2) for j in range(4)) + "
                          "(0 if q_idx // 34 == kv_idx // 34 and not kv_idx % 7 == 0 else -1e30)";
  const Graph graph = graphOf(
      "q f32 T,1,192; k f32 U,1,192; v f32 U,1,192; cq i32 N i0 * T; ck i32 N i0 * U",
      attentionOf(field("cu_seqlens_q", "cq") + field("cu_seqlens_kv", "ck") + field("score_mod", mod)),
      R"("o")");
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph, {{"T", 40}, {"U", 50}, {"N", 2}}), withGradients));
}

TEST_P(Variants, DecodingEqualsPrefillAtEveryWidth) {
  for (const auto& [headSize, valueSize] : {std::pair(16, 16), {64, 72}, {192, 128}, {256, 200}}) {
    const Graph graph =
        graphOf(fmt::format("q f16 1,2,L,{0}; k f16 1,1,300,{0}; v f16 1,1,300,{1}", headSize, valueSize),
                attentionOf(field("score_mod", "score * 4")), outAndLse);
    const TensorMap inputs = inputsFor(graph, {{"L", 70}});
    const TensorMap expected = sliced(run(graph, inputs, forwardOnly), 2, 0, 20);
    TensorMap first = sliced({{"q", inputs.at("q")}}, 2, 0, 20);
    first.insert({{"k", inputs.at("k")}, {"v", inputs.at("v")}});
    Work work;
    EXPECT_TRUE(sameBits(expected, runCounted(graph, first, forwardOnly, work))) << headSize;
    EXPECT_GT(work["decode"].mfma, 0U);
  }
}

TEST_P(Variants, ALinearBiasMayHaveAnySlopeAndSign) {
  const Graph graph = wanting(
      graphOf("q bf16 1,4,70,16; k bf16 1,1,100,16; v bf16 1,1,100,16; slope f32 4",
              attentionOf(field("score_mod", "score - abs(q_idx + 9 - kv_idx) * slope[h]")), outAndLse),
      {"q", "k", "v"});
  const TensorMap slopes{{"slope", tensorOf(DType::F32, {4}, {0.3, -0.2, 0, 3e38})}};
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph, {}, slopes), withGradients));
}

TEST_P(Variants, NumbersOnTheHostGiveTheBitsOfLiterals) {
  const auto graphWith = [](const std::string& scale, const std::string& window, const std::string& mod) {
    return parseGraph(
        fmt::format(R"({{"version": 1, "outputs": ["o", "lse"], "inputs": {{
      "q": {{"dtype": "bf16", "shape": [1, 1, 140, 32], "grad": true}}, "k": {{"dtype": "bf16", "shape": [1, 1, 140, 32]}},
      "v": {{"dtype": "bf16", "shape": [1, 1, 140, 32]}}, "sinks": {{"dtype": "f32", "shape": [1]}},
      "s": {{"dtype": "f32", "shape": [], "host": true, "fill": "0.37"}},
      "m": {{"dtype": "f32", "shape": [], "host": true, "fill": "0.03"}},
      "w": {{"dtype": "i32", "shape": [], "host": true, "fill": "-50"}}}}, "nodes": [{}]}})",
                    attentionOf(fmt::format(R"("scale": {},)", scale) + field("sinks", "sinks") +
                                field("mask_mod", "kv_idx - q_idx > " + window) + field("score_mod", mod))),
        "g.json");
  };
  Graph onHost;
  TensorMap inputs;
  for (const char* mod : {"score - {0} * (q_idx - kv_idx)", "tanh(score / ({0} + 1)) + exp(-{0} * score)"}) {
    onHost = graphWith(R"("s")", "w", fmt::format(fmt::runtime(mod), "m"));
    inputs = inputsFor(onHost);
    const TensorMap results = run(onHost, inputs, withGradients);
    EXPECT_TRUE(matchesEager(onHost, inputs, withGradients, results));
    const Graph literal = graphWith("0.37", "-50", fmt::format(fmt::runtime(mod), "0.03"));
    EXPECT_TRUE(sameBits(run(literal, inputs, withGradients), results)) << mod;
  }
  inputs["s"] = tensorOf(DType::F32, {}, {-1});
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "the scale 's' must lie between",
                        [&] { run(onHost, inputs, withGradients); }));
}

TEST_P(Variants, CapturedTensorsAndSinksGetGradients) {
  // One of each kind: a scalar, one for each head, one for each score, and a table behind computed indices.
  const Graph graph =
      graphOf("q bf16 2,2,70,32; k bf16 2,1,45,32; v bf16 2,1,45,32; sinks f32 2; cap f32; slope f32 2; "
              "bias bf16 2,70,45; table f32 7; bucket i32 45 i0 * i0 % 9 - 1",
              attentionOf(field("sinks", "sinks") + field("mask_mod", "q_idx - 3 > kv_idx") +
                          field("score_mod", "(4 + cap) * tanh(score / 4) + slope[h] * log(q_idx - kv_idx) + "
                                             "bias[h, q_idx, kv_idx] + table[bucket[kv_idx]]")),
              outAndLse);
  const TensorMap inputs = inputsFor(graph);
  const TensorMap results = run(graph, inputs, withGradients);
  EXPECT_TRUE(matchesEager(graph, inputs, withGradients, results));
  for (const uint64_t seed : {2, 3, 4})
    EXPECT_TRUE(sameBits(results, run(graph, inputs, withGradients, {.scheduleSeed = seed})));
}

TEST_P(Variants, ABiasOfAWholeRowGetsTheGradientOfLseAlone) {
  // The terms that come through the output cancel, unless delta's rounding error is left in them.
  const Graph graph = wanting(graphOf("q bf16 1,1,40,64; k bf16 1,1,40,64; v bf16 1,1,40,64; bias f32 40",
                                      attentionOf(field("score_mod", "score + bias[q_idx]")), outAndLse),
                              {"bias"});
  const TensorMap inputs = inputsFor(graph);
  const Tensor gradient = run(graph, inputs, withGradients).at("grad_bias");
  for (int row = 0; row < 40; ++row)
    EXPECT_NEAR(gradient.get(row), inputs.at("grad_lse").get(row), 1e-4) << "row " << row;
}

TEST_P(Variants, AModMayHoldALongSum) {
  const Graph graph = wanting(
      graphOf(operands("bf16", 20, 40, 16, 16) + "; relative f32 60,16",
              attentionOf(field("score_mod", "score + sum(q[b, h, q_idx, j] * relative[q_idx - kv_idx, j] "
                                             "for j in range(16)) / 4")),
              outAndLse),
      {"k", "relative"});
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph), withGradients));
}

TEST_P(Variants, PackedSequencesMayBeEmptyAndMatchDenseOnes) {
  const std::string mask = field("mask_mod", "q_idx + kv_len - q_len >= kv_idx");
  const Graph graph =
      graphOf("q f16 Tq,2,32; k f16 Tkv,1,32; v f16 Tkv,1,32; cq i32 N; ck i32 N",
              attentionOf(field("cu_seqlens_q", "cq") + field("cu_seqlens_kv", "ck") + mask), outAndLse);
  const auto packed = [&](const std::vector<double>& queryStarts, const std::vector<double>& keyStarts) {
    const std::vector shape{std::ssize(queryStarts)};
    return inputsFor(
        graph, {{"Tq", queryStarts.back()}, {"Tkv", keyStarts.back()}},
        {{"cq", tensorOf(DType::I32, shape, queryStarts)}, {"ck", tensorOf(DType::I32, shape, keyStarts)}});
  };
  EXPECT_TRUE(runsLikeEager(graph, packed({0}, {0}), withGradients));
  EXPECT_TRUE(runsLikeEager(graph, packed({0, 0, 0}, {0, 4, 9}), withGradients));
  const TensorMap inputs = packed({0, 0, 5, 12, 12, 300, 301}, {0, 0, 0, 33, 50, 350, 420});
  const TensorMap results = run(graph, inputs, withGradients);
  EXPECT_TRUE(matchesEager(graph, inputs, withGradients, results));

  // The fifth sequence alone, where [T, H, D] is the transposed layout of a dense batch of one.
  const Graph dense =
      graphOf("q f16 1,2,288,32; k f16 1,1,300,32; v f16 1,1,300,32", attentionOf(mask), R"("o")");
  const auto fifth = [](const Tensor& tensor, int64_t first, int64_t length) {
    const int64_t heads = tensor.shape()[1];
    const Tensor copy(DType::F16, {1, heads, length, 32});
    copyElements({tensor.data() + first * heads * 32 * 2, DType::F16, copy.shape(), {0, 32, heads * 32, 1}},
                 copy.view());
    return copy;
  };
  const TensorMap alone{{"q", fifth(inputs.at("q"), 12, 288)},
                        {"k", fifth(inputs.at("k"), 50, 300)},
                        {"v", fifth(inputs.at("v"), 50, 300)}};
  EXPECT_TRUE(sameBits({{"o", fifth(results.at("o"), 12, 288)}}, run(dense, alone, forwardOnly)));
}

TEST_P(Variants, PagesServePackedQueriesWithSinksAndAWindow) {
  // The window leaves the first segments of the long sequence empty.
  const Graph graph = wanting(
      graphOf("q bf16 T,2,32; k bf16 40,48,1,32; v bf16 40,48,1,32; sinks f32 2; cq i32 4; "
              "table i32 3,100 (i0 + i1 * 7) % 40 if i1 * 48 < lens[i0] else -1; lens i32 3 i0 * i0 * 1100",
              attentionOf(field("sinks", "sinks") + field("cu_seqlens_q", "cq") +
                          field("page_table", "table") + field("kv_lens", "lens") +
                          field("mask_mod", "0 <= q_idx + kv_len - q_len - kv_idx < 400")),
              outAndLse),
      {});
  // Each sequence takes the schedule that suits it.
  for (const auto& [total, prefills] : {std::pair(5, false), {400, true}}) {
    const TensorMap inputs =
        inputsFor(graph, {{"T", total}}, {{"cq", tensorOf(DType::I32, {4}, {0, 2, 3, 1.0 * total})}});
    Work work;
    EXPECT_TRUE(matchesEager(graph, inputs, forwardOnly, runCounted(graph, inputs, forwardOnly, work)));
    EXPECT_GT(work["decode"].mfma, 0U);
    EXPECT_EQ(work["prefill"].mfma > 0, prefills);
  }
}

TEST_P(Variants, ScoresMayBeHugeOrTheLowestFloat) {
  // Each row's bias swallows its scores in f64 as in f32, or leaves them alone. The keys fill a block, so
  // that some tiles are shifted and not cut.
  const Graph graph = wanting(
      graphOf(operands("f32", 70, 300, 16, 16) + "; row f32 70; other f32 70",
              attentionOf(field("score_mod", "score + (row[q_idx] if kv_idx < 70 else other[q_idx])")),
              R"("o")"),
      {"q", "k", "v"});
  constexpr double lowest = std::numeric_limits<float>::lowest();
  constexpr double inf = std::numeric_limits<double>::infinity();
  const std::vector biases{-1e30, lowest, 1e30, -lowest, 0.0, -inf};
  TensorMap inputs = inputsFor(graph);
  for (int64_t row = 0; row < 70; ++row) {
    inputs.at("row").set(row, biases[row % 6]);
    inputs.at("other").set(row, biases[row / 6 % 6]);
  }
  EXPECT_TRUE(runsLikeEager(graph, inputs, withGradients));
}

TEST_P(Variants, OneInputMayBeQueryKeyValueAndBias) {
  const Graph graph =
      graphOf("x f32 1,2,40,8",
              R"({"op": "attention", "query": "x", "key": "x", "value": "x", "out": "o", "scale": -0.5,
          "score_mod": "score + x[b, h, kv_idx, 0]"})",
              R"("o")");
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph), withGradients));
}

TEST_P(Variants, EqualNodesKeepTheirOwnOutputsAndGradients) {
  const std::string twin = R"({"op": "attention", "query": "q", "key": "k", "value": "v", "out": "twin"})";
  const Graph graph = wanting(
      graphOf(operands("bf16", 20, 40, 16, 16), attentionOf("") + twin, R"("twin", "o", "lse")"), {"k"});
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph), withGradients));
}

TEST_P(Variants, NanInAScoreSpoilsItsOwnRowOnly) {
  const Graph graph =
      graphOf(operands("bf16", 70, 100, 16, 16) + "; bias f32 70,100",
              attentionOf(field("score_mod", "score + bias[q_idx, kv_idx]") + causal), outAndLse);
  TensorMap inputs = inputsFor(graph);
  // A row's only key, one key of many, and a masked one.
  for (const int64_t at : {0, 66 * 100 + 65, 5 * 100 + 6})
    inputs.at("bias").set(at, std::numeric_limits<double>::quiet_NaN());
  const TensorMap results = run(graph, inputs, forwardOnly);
  EXPECT_TRUE(matchesEager(graph, inputs, forwardOnly, results));
  EXPECT_EQ(std::ranges::count_if(valuesOf(results.at("lse")), [](double x) { return std::isnan(x); }),
            2 * 2);
}

TEST_P(Variants, EveryPromiseHoldsUnderAWindowWithAlibi) {
  const Graph graph = graphOf("q bf16 2,4,90,32; k bf16 2,2,90,32; v bf16 2,2,90,32",
                              attentionOf(field("score_mod", "score + exp2(-h - 1.0) * (kv_idx - q_idx)") +
                                          field("mask_mod", "0 <= q_idx - kv_idx < 40")),
                              outAndLse);
  const TensorMap inputs = inputsFor(graph);
  const TensorMap results = run(graph, inputs, withGradients);
  EXPECT_TRUE(matchesEager(graph, inputs, withGradients, results));
  PromiseChecker checker(engine(), graph, inputs, withGradients, results);
  for (int number = 1; number <= promiseCount; ++number) {
    const PromiseResult promise = checker.check(number);
    EXPECT_EQ(promise.verdict, Verdict::Holds) << promise.subject << ": " << promise.detail;
  }
}

} // namespace
} // namespace samebits
