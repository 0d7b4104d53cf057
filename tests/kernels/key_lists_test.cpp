#include "tests/kernels/harness.h"

#include <cmath>

namespace samebits {
namespace {

using KeyLists = KernelTest;
ON_AMD_TARGETS(KeyLists);

const std::string operands = "q bf16 1,H,Lq,32; k bf16 1,Hkv,Lkv,32; v bf16 1,Hkv,Lkv,32";
const std::string mods = field("mask_mod", "kv_idx % 7 != 3") + field("score_mod", "score + 0.001 * kv_idx");

/// Its made-up lists repeat keys, and have entries on both sides of those that exist.
const Graph& listed() {
  static const Graph graph =
      graphOf(operands + "; top i32 1,Lists,Lq,N (i3 * i3 + 5 * i2 + i1) % (Lkv + 4) - 2",
              attentionOf(mods + field("key_indices", "top")), outAndLse);
  return graph;
}

TensorMap listedInputs(int64_t queries, int64_t keys, int64_t entries) {
  return inputsFor(listed(),
                   {{"H", 3}, {"Hkv", 1}, {"Lists", 1}, {"Lq", queries}, {"Lkv", keys}, {"N", entries}});
}

TEST_P(KeyLists, MatchEagerHoweverHeadsShareThem) {
  for (const auto& [heads, keyHeads, lists] : {std::tuple(4, 2, 1), {4, 1, 2}, {6, 2, 3}, {130, 1, 1}}) {
    TensorMap inputs = inputsFor(
        listed(), {{"H", heads}, {"Hkv", keyHeads}, {"Lists", lists}, {"Lq", 2}, {"Lkv", 90}, {"N", 70}});
    const TensorMap results = run(listed(), inputs, withGradients);
    EXPECT_TRUE(matchesEager(listed(), inputs, withGradients, results));
    inputs.at("top").set(5, 89);
    EXPECT_FALSE(matchesEager(listed(), inputs, withGradients, results));
  }
}

TEST_P(KeyLists, OfAllKeysInOrderGiveTheBitsOfPlainAttention) {
  const Graph plain = graphOf(operands, attentionOf(mods), outAndLse);
  for (const int64_t keys : {100, 2100}) {
    TensorMap inputs = listedInputs(2, keys, keys);
    for (int64_t i = 0; i < 2 * keys; ++i)
      inputs.at("top").set(i, static_cast<double>(i % keys));
    TensorMap results = run(listed(), inputs, withGradients);
    inputs.erase("top");
    EXPECT_TRUE(sameBits(run(plain, inputs, forwardOnly), results));
  }
}

TEST_P(KeyLists, KeepTheirBitsBesidePaddingAndMaskedNans) {
  TensorMap inputs = listedInputs(2, 50, 40);
  const TensorMap expected = run(listed(), inputs, withGradients);
  Tensor padded(DType::I32, {1, 1, 2, 2100});
  for (int64_t i = 0; i < padded.elementCount(); ++i)
    padded.set(i, i % 2100 < 40 ? inputs.at("top").get(i / 2100 * 40 + i % 2100) : -1);
  inputs["top"] = padded;
  for (const char* name : {"k", "v"})
    for (int64_t key = 3; key < 50; key += 7)
      inputs.at(name).set(key * 32, NAN);
  EXPECT_TRUE(sameBits(expected, run(listed(), inputs, withGradients, {.scheduleSeed = 9})));
}

TEST_P(KeyLists, CostFollowsTheListAndNotTheKeys) {
  const auto productsFor = [&](int64_t keys, int64_t entries) {
    Work work;
    runCounted(listed(), listedInputs(2, keys, entries), withGradients, work);
    return std::array{work["sweep_lists"].mfma, work["query_gradient"].mfma, work["key_gradient"].mfma};
  };
  const auto few = productsFor(200, 128);
  EXPECT_EQ(productsFor(3000, 128), few);
  const auto more = productsFor(200, 256);
  for (size_t kernel = 0; kernel < few.size(); ++kernel) {
    EXPECT_GT(few[kernel], 0U);
    EXPECT_EQ(more[kernel], 2 * few[kernel]);
  }
}

TEST_P(KeyLists, NameBlocksOfPagedKeysForPackedQueries) {
  const Graph graph = wanting(
      graphOf(
          "q f16 9,2,16; k f16 12,5,1,16; v f16 12,5,1,16; cu i32 3 i0 * 4; table i32 2,6 11 - i0 - 2 * i1;"
          "lens i32 2 29 - 10 * i0; top i32 9,1,4 (i0 + 3 * i2) % 11 - 1",
          attentionOf(field("cu_seqlens_q", "cu") + field("page_table", "table") + field("kv_lens", "lens") +
                      field("key_indices", "top") + R"("key_block": 3,)" +
                      field("mask_mod", "q_pos >= kv_idx + h")),
          outAndLse),
      {});
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph), forwardOnly));
}

} // namespace
} // namespace samebits
