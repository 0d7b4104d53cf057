// Mask analysis may call a tile empty or full only if it is. In f32, one key too many or too few is far
// outside the bound.

#include "tests/kernels/harness.h"

namespace samebits {
namespace {

using Masks = KernelTest;
ON_AMD_TARGETS(Masks);

/// Sequence `b` gets mask number `b`. The analysis follows such a choice exactly, so one program tests all.
Graph graphWithEach(const std::vector<std::string>& masks, int heads, int queries, int keys) {
  std::string choice;
  for (size_t b = 0; b < masks.size(); ++b)
    choice += fmt::format("({}) if b == {} else ", masks[b], b);
  const std::string inputs =
      fmt::format("q f32 {0},{1},{2},4; k f32 {0},1,{3},4; v f32 {0},1,{3},4; doc i32 {3} i0 * i0 // 20000; "
                  "shuffled i64 {3} (i0 * 7919 % 101 - 50) << 56; time f32 {3} sin(i0 / 40); "
                  "blocks bool 3,3 (i0 + i1) % 2 == 0; reach i32 {1} 70 * i0 + 1",
                  masks.size(), heads, queries, keys);
  return wanting(graphOf(inputs, attentionOf(field("mask_mod", choice + "False")), outAndLse), {"v"});
}

TEST_P(Masks, OfArithmeticAreSoundInBothDirections) {
  const Graph graph = graphWithEach(
      {
          "q_idx > kv_idx + 1",
          "abs(q_idx - kv_idx) <= 64",
          "not (kv_idx < 32 or q_idx - kv_idx >= 255)",
          "q_idx // 128 == kv_idx // 128",
          "(q_idx - 200) // -3 < (kv_idx - 100) >> 1",
          "(q_idx - kv_idx) % 200 < 70",
          "(q_idx - 128) * (kv_idx - 192) > 0",
          "(q_idx + kv_idx) * 0x100000000000000 > 0",
          "q_idx + 0x7fffffffffffff00 > kv_idx",
          "(q_idx >= 256) ^ (kv_idx >= 64)",
          "(q_idx < 256) + (kv_idx < 128) != 1",
          "(q_idx if kv_idx < 128 else -q_idx) > -257",
          "floor(kv_idx / -64) >= q_idx * -0.01",
          "min(q_idx, 191) >= max(kv_idx, 64)",
          "(q_idx & 256) == (kv_idx << 1 & 256)",
          "True",
      },
      1, 300, 270);
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph), withGradients));
}

const std::vector<std::string> dataMasks{
    "doc[q_idx] == doc[kv_idx]",
    "doc[q_idx + 100] > doc[kv_idx - 64]",
    "shuffled[q_idx] * 4 < shuffled[kv_idx] + kv_idx",
    "time[q_idx] <= time[kv_idx]",
    "blocks[q_idx // 128, kv_idx // 64]",
    "kv_len - q_len + q_idx - kv_idx < reach[h]",
    "doc[kv_idx] != h",
};

TEST_P(Masks, OfDataAreSoundInBothDirections) {
  const Graph graph = graphWithEach(dataMasks, 1, 300, 270);
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph), withGradients));
}

TEST_P(Masks, AreSoundWhereDecodingPacksHeadsIntoATile) {
  const Graph graph = graphWithEach(dataMasks, 3, 35, 330);
  Work work;
  const TensorMap inputs = inputsFor(graph);
  EXPECT_TRUE(matchesEager(graph, inputs, forwardOnly, runCounted(graph, inputs, forwardOnly, work)));
  EXPECT_GT(work["decode"].mfma, 0U);
}

/// Blocks of any kind are listed by rules that the mask knows nothing of.
TEST_P(Masks, ListsOfBlocksAreReadInPlace) {
  const bool isNarrow = GetParam() == std::string_view("gfx942");
  const std::string lists = fmt::format(
      R"("blocks": {{"size": [{}], "counts": "counts", "indices": "indices", "full_counts": "fulls", "full_indices": "full"}},)",
      isNarrow ? "48, 20" : "128, 128");
  const std::string inputs =
      fmt::format("q f32 2,2,L,4; k f32 2,1,4300,4; v f32 2,1,4300,4; counts i32 1,2,4 (i1 + i2 + 1) % 4; "
                  "indices i32 1,2,4,3 (i2 * 5 + i3 * 3 + i1) % 9 * {0}; fulls i32 1,2,4 (i2 + 1) % 2; full "
                  "i32 1,2,4,1 {0} * 8 + 1",
                  isNarrow ? 26 : 4);
  const Graph graph = wanting(
      graphOf(inputs, attentionOf(lists + field("mask_mod", "(q_idx + kv_idx) % 3 != b and kv_idx >= 11")),
              outAndLse),
      {"q", "v"});
  for (const int64_t queries : {3, 170}) {
    Work work;
    const TensorMap tensors = inputsFor(graph, {{"L", queries}});
    EXPECT_TRUE(matchesEager(graph, tensors, withGradients, runCounted(graph, tensors, withGradients, work)));
    EXPECT_LE(work.at("query_gradient").mfmaFlop, 4U * 3 * 2 * 256 * 32 * (4300 / 3));
  }
}

TEST_P(Masks, ReadFromAFullTensorSkipTiles) {
  const Graph graph = wanting(graphOf("q f32 1,1,600,4; k f32 1,1,1100,4; v f32 1,1,1100,4; "
                                      "allowed bool 600,1100 (i0 < 256 and 64 <= i1 < 192) or (i0 == 599 and "
                                      "i1 == 1099) or i0 == 300 + i1",
                                      attentionOf(field("mask_mod", "allowed[q_idx, kv_idx]")), outAndLse),
                              {"v"});
  Work work;
  const TensorMap inputs = inputsFor(graph);
  EXPECT_TRUE(matchesEager(graph, inputs, withGradients, runCounted(graph, inputs, withGradients, work)));
  EXPECT_LE(work.at("prefill").mfmaFlop, 2U * 2 * 256 * 64 * 32 * 9);
}

} // namespace
} // namespace samebits
