// A document's bits do not depend on what precedes it in its row or cache.

#include "tests/kernels/harness.h"

namespace samebits {
namespace {

const std::string operands = "q bf16 1,2,Lq,32; k bf16 1,1,Lkv,32; v bf16 1,1,Lkv,32";
const std::string causal = "q_pos >= kv_idx";

Graph graphWith(const std::string& moreInputs, const std::string& keys) {
  return graphOf(operands + moreInputs, attentionOf(keys), outAndLse);
}

Tensor integers(int64_t count, const std::function<int64_t(int64_t)>& at) {
  Tensor tensor(DType::I32, {count});
  for (int64_t i = 0; i < count; ++i)
    tensor.set(i, static_cast<double>(at(i)));
  return tensor;
}

/// The operands and output gradients, or the results, at some of the positions.
TensorMap part(TensorMap tensors, int64_t first, int64_t count) {
  std::erase_if(tensors, [](const auto& each) { return each.second.shape().size() < 3; });
  return sliced(tensors, 2, first, count);
}

class Origins : public KernelTest {
protected:
  /// What a document gives alone, under a mask that says nothing of origins.
  static TensorMap alone(const TensorMap& inputs, int64_t first, int64_t count, bool grad = withGradients) {
    static const Graph graph = graphWith("", field("mask_mod", causal));
    TensorMap results = run(graph, part(inputs, first, count), withGradients);
    std::erase_if(results, [&](const auto& each) { return !grad && each.first.starts_with("grad_"); });
    return results;
  }
};
ON_AMD_TARGETS(Origins);

TEST_P(Origins, FollowFromDocumentIds) {
  const Graph graph =
      graphWith("; doc i32 Lkv; valid i32 Lkv",
                field("mask_mod", causal + " and doc[q_pos] == doc[kv_idx] and valid[kv_idx] != 0"));
  // Padding with the first document's id, then ids in no order, and two documents within one block of
  // queries.
  const std::vector<int64_t> starts{7, 150, 151, 160, 330};
  const auto idAt = [&](int64_t i) { return i < 150 ? 9 : i < 151 ? 2 : i < 160 ? -4 : 5; };
  const TensorMap tables{{"doc", integers(330, idAt)},
                         {"valid", integers(330, [](int64_t i) { return i >= 7; })}};
  const TensorMap inputs = inputsFor(graph, {{"Lq", 330}}, tables);
  const TensorMap results = run(graph, inputs, withGradients);
  EXPECT_TRUE(matchesEager(graph, inputs, withGradients, results));
  for (size_t i = 0; i + 1 < starts.size(); ++i) {
    const int64_t length = starts[i + 1] - starts[i];
    EXPECT_TRUE(sameBits(alone(inputs, starts[i], length), part(results, starts[i], length))) << starts[i];
  }

  // A decoded token, and a chunk that holds three documents.
  for (const auto& [first, end] : {std::pair(299, 300), {140, 170}}) {
    TensorMap shorter = part(inputs, 0, end);
    shorter.merge(sliced(tables, 0, 0, end));
    for (const char* name : {"q", "grad_o", "grad_lse"})
      shorter[name] = sliced({{name, shorter.at(name)}}, 2, first, end - first).at(name);
    const TensorMap expected{
        {"o", results.at("o")}, {"lse", results.at("lse")}, {"grad_q", results.at("grad_q")}};
    EXPECT_TRUE(sameBits(part(expected, first, end - first), run(graph, shorter, withGradients))) << first;
  }

  // Scattered ids are no documents, and cost no pass each.
  Work work;
  const TensorMap scattered = inputsFor(graph, {{"Lq", 128}},
                                        {{"doc", integers(128, [](int64_t i) { return i % 16; })},
                                         {"valid", integers(128, [](int64_t) { return 1; })}});
  EXPECT_TRUE(
      matchesEager(graph, scattered, withGradients, runCounted(graph, scattered, withGradients, work)));
  EXPECT_LE(work.at("prefill").mfmaFlop, 2U * 2 * 256 * 128 * 32);
}

TEST_P(Origins, FollowFromAFirstKeyPastTheFirstSegment) {
  const Graph graph = graphWith("; start i32 1", field("mask_mod", causal + " and not kv_idx < start[b]"));
  const TensorMap inputs =
      inputsFor(graph, {{"Lq", 2200}, {"Lkv", 2200}}, {{"start", tensorOf(DType::I32, {1}, {2091})}});
  EXPECT_TRUE(sameBits(alone(inputs, 2091, 109), part(run(graph, inputs, withGradients), 2091, 109)));
}

TEST_P(Origins, MayBeGivenForACacheThatDroppedKeys) {
  const Graph graph =
      wanting(graphWith("; origin i32 1", field("mask_mod", "0 <= q_pos - kv_idx < 150") +
                                              field("origin", "origin[b]") +
                                              field("score_mod", "score + 0.01 * (kv_idx - q_pos)")),
              {"q"});
  const auto withOrigin = [](TensorMap inputs, double origin) {
    inputs["origin"] = tensorOf(DType::I32, {1}, {origin});
    return inputs;
  };
  for (const int64_t queries : {1, 100}) {
    const TensorMap whole = inputsFor(graph, {{"Lq", queries}, {"Lkv", 2130}}, withOrigin({}, 0));
    TensorMap cache = whole;
    for (const char* name : {"k", "v"})
      cache[name] = part({{name, whole.at(name)}}, 1873, 257).at(name);
    const TensorMap expected = run(graph, whole, withGradients);
    EXPECT_TRUE(matchesEager(graph, whole, withGradients, expected));
    EXPECT_TRUE(sameBits(expected, run(graph, withOrigin(cache, -1873), withGradients)));
    // Another origin changes the rounding, and nothing else.
    const TensorMap moved = run(graph, withOrigin(cache, 21), withGradients);
    EXPECT_FALSE(sameBits(expected, moved));
    EXPECT_TRUE(matchesEager(graph, withOrigin(cache, 21), withGradients, moved));
  }
}

using OriginsOnGfx950 = Origins;
INSTANTIATE_TEST_SUITE_P(, OriginsOnGfx950, testing::Values("gfx950"));

TEST_P(OriginsOnGfx950, KeepTheirBitsWhenBlocksOfKeysAreSorted) {
  const Graph graph =
      wanting(graphOf("q f16 B,1,S,8; k f16 B,1,S,8; v f16 B,1,S,8; doc i32 B,S i1 // (5 + i0 % 40)",
                      attentionOf(field("mask_mod", "doc[b, q_idx] == doc[b, kv_idx]")), R"("o")"),
              {"v"});
  const TensorMap inputs = inputsFor(graph, {{"B", 300}, {"S", 45}});
  Work work;
  const TensorMap results = runCounted(graph, inputs, withGradients, work);
  EXPECT_TRUE(work.contains("sort_keys"));
  EXPECT_TRUE(matchesEager(graph, inputs, withGradients, results));
  EXPECT_TRUE(sameBits(sliced(results, 0, 290, 10), run(graph, sliced(inputs, 0, 290, 10), withGradients)));
}

TEST_P(OriginsOnGfx950, LeaveNoQueryOutThatPrecedesThem) {
  // In a packed batch, with keys that are not the queries, and padding that reads the documents.
  const Graph graph = graphOf("q f32 Tq,1,8; k f32 Tk,1,8; v f32 Tk,1,8; cq i32 4 i0 * 70; ck i32 4 min(i0 * "
                              "70, 190) - (i0 == 3) * 9; "
                              "ids i32 70 i0 // 23",
                              attentionOf(field("cu_seqlens_q", "cq") + field("cu_seqlens_kv", "ck") +
                                          field("mask_mod", "ids[q_idx] == ids[kv_idx] and kv_idx >= 5 * b")),
                              outAndLse);
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph, {{"Tq", 210}, {"Tk", 181}}), withGradients));
}

} // namespace
} // namespace samebits
