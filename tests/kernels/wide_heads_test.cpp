// Heads of more than 256 columns, whose values are split and whose gradients are summed in slices.

#include "tests/kernels/harness.h"

#include <cmath>

namespace samebits {
namespace {

using WideHeads = KernelTest;
ON_AMD_TARGETS(WideHeads);

TEST_P(WideHeads, MatchEagerWithALearnedBiasAndAMaskedNan) {
  const Graph graph = graphOf("q bf16 1,2,70,530; k bf16 1,1,75,530; v bf16 1,1,75,290; slope f32 2",
                              attentionOf(field("mask_mod", "q_idx >= kv_idx") +
                                          field("score_mod", "score + slope[h] * kv_idx / 64")),
                              outAndLse);
  TensorMap inputs = inputsFor(graph);
  const TensorMap finite = run(graph, inputs, withGradients);
  EXPECT_TRUE(matchesEager(graph, inputs, withGradients, finite));

  inputs.at("k").set(72 * 530 + 520, NAN);
  inputs.at("v").set(71 * 290 + 289, INFINITY);
  const TensorMap results = run(graph, inputs, withGradients);
  EXPECT_TRUE(sameBits({{"o", finite.at("o")}, {"grad_q", finite.at("grad_q")}}, results));
}

TEST_P(WideHeads, MatchEagerInF32) {
  const Graph graph = wanting(
      graphOf("q f32 1,1,40,288; k f32 1,1,70,288; v f32 1,1,70,8", attentionOf(""), outAndLse), {"k"});
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph), withGradients));
}

// A map joins the gradients of the value's parts, and clamps the column for each. LLVM 21 folded that to 0.
TEST_P(WideHeads, JoinTheGradientsOfAComputedValue) {
  const Graph graph =
      wanting(graphOf("q bf16 B,1,L,16; k bf16 B,1,L,16; x bf16 B,257,L,1",
                      mapOf("v", "B,1,L,257", "x[i0, i3, i2, i1 + 0]", "bf16") + attentionOf(""), R"("o")"),
              {"x"});
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph, {{"B", 1}, {"L", 3}}), withGradients));
}

TEST_P(WideHeads, ALatentCacheDecodesAsItPrefillsAndIsNotCopied) {
  const Graph graph =
      graphOf("q bf16 1,16,L,576; k bf16 1,1,100,576",
              mapOf("v", "1,1,100,512", "k[i0, i1, i2, i3]", "bf16") + attentionOf(""), outAndLse);
  TensorMap inputs = inputsFor(graph, {{"L", 9}});
  const TensorMap prefilled = run(graph, inputs, forwardOnly);
  EXPECT_TRUE(matchesEager(graph, inputs, forwardOnly, prefilled));

  Work work;
  const TensorMap token{{"q", sliced({{"q", inputs.at("q")}}, 2, 8, 1).at("q")}, {"k", inputs.at("k")}};
  EXPECT_TRUE(sameBits(sliced(prefilled, 2, 8, 1), runCounted(graph, token, forwardOnly, work)));
  EXPECT_GT(work["decode"].mfma, 0U);
  EXPECT_FALSE(work.contains("map") || work.contains("copy"));
}

TEST_P(WideHeads, AViewOfTheKeyHasTheBitsOfACopyAndOnGfx950IsLoadedOnce) {
  const std::string tensors = "q bf16 1,16,L,576; k bf16 1,1,2100,576";
  const Graph latent =
      graphOf(tensors, mapOf("v", "1,1,2100,512", "k[i0, i1, i2, i3]", "bf16") + attentionOf(""), outAndLse);
  const Graph apart = graphOf(tensors + "; v bf16 1,1,2100,512", attentionOf(""), outAndLse);
  const TensorMap inputs = inputsFor(latent, {{"L", 1}});
  TensorMap withCopy = inputs;
  withCopy.emplace("v", sliced({{"k", inputs.at("k")}}, 3, 0, 512).at("k"));
  Work once;
  Work twice;
  EXPECT_TRUE(sameBits(runCounted(apart, withCopy, forwardOnly, twice),
                       runCounted(latent, inputs, forwardOnly, once)));
  const uint64_t valueBytes = std::string_view(GetParam()) == "gfx950" ? 2100 * 512 * 2 : 0;
  EXPECT_LE(once["decode"].globalBytesRead + valueBytes, twice["decode"].globalBytesRead);
}

} // namespace
} // namespace samebits
