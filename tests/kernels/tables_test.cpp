// Tables that a score_mod reads: their tiles, and their gradients.

#include "tests/kernels/harness.h"

#include <cmath>

namespace samebits {
namespace {

class Tables : public KernelTest {
protected:
  static Graph graphWith(const std::string& tables, const std::string& scoreMod,
                         const std::string& more = "") {
    return wanting(graphOf("q bf16 B,H,Lq,32; k bf16 B,1,Lkv,32; v bf16 B,1,Lkv,32; " + tables,
                           attentionOf(field("score_mod", scoreMod) + more), outAndLse),
                   {"q", "t"});
  }

  /// Expects eager's results, from a walk of the table's own.
  static TensorMap expectOwnWalk(const Graph& graph, const TensorMap& inputs) {
    Work work;
    TensorMap results = runCounted(graph, inputs, withGradients, work);
    EXPECT_TRUE(matchesEager(graph, inputs, withGradients, results));
    EXPECT_TRUE(work.contains("table_gradient"));
    EXPECT_FALSE(work.contains("captured_gradient"));
    return results;
  }

  const SizeValues sizes{{"B", 3}, {"H", 2}, {"Lq", 150}, {"Lkv", 200}};
};
ON_AMD_TARGETS(Tables);

TEST_P(Tables, AFullBiasOfAnySizeAndLayout) {
  const Graph graph = graphWith("t bf16 C,G,X,Y", "score + t[1, h, q_idx, kv_idx]",
                                field("mask_mod", "kv_idx <= q_idx + 50"));
  // As large as the scores, smaller, and larger.
  for (SizeValues table : {SizeValues{{"C", 2}, {"G", 2}, {"X", 150}, {"Y", 200}},
                           SizeValues{{"C", 3}, {"G", 1}, {"X", 140}, {"Y", 72}},
                           SizeValues{{"C", 2}, {"G", 3}, {"X", 290}, {"Y", 301}}}) {
    table.insert(sizes.begin(), sizes.end());
    const TensorMap inputs = inputsFor(graph, table);
    EXPECT_TRUE(sameBits(expectOwnWalk(graph, inputs),
                         run(graph, inputs, withGradients, {{Layout::Transposed}, /*scheduleSeed=*/3})));
  }
}

TEST_P(Tables, ABiasForEachSequenceUnderDocumentsAndDropout) {
  const Graph graph =
      graphWith("t f32 Lq,B,Lkv; doc i32 200 i0 // 70; seed i64 1 5", "score * t[q_idx, b, kv_idx]",
                field("mask_mod", "doc[q_idx] == doc[kv_idx] and kv_idx != 9") +
                    R"("dropout": 0.25, "seed": "seed[0]",)");
  TensorMap inputs = inputsFor(graph, sizes);
  inputs.at("v").set(9 * 32, NAN);
  expectOwnWalk(graph, inputs);
}

TEST_P(Tables, BucketsOfDistances) {
  const Graph graph =
      graphWith("t f32 H,12; bucket i32 300 i0 * i0 % 13", "score + t[h, bucket[kv_idx - q_idx + q_len]]",
                field("mask_mod", "abs(q_idx - kv_idx) < 140"));
  expectOwnWalk(graph, inputsFor(graph, sizes));
  expectOwnWalk(graph, inputsFor(graph, {{"B", 40}, {"H", 1}, {"Lq", 3}, {"Lkv", 5}}));
  for (const char* empty : {"B", "Lq", "Lkv"}) {
    SizeValues none = sizes;
    none[empty] = 0;
    EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph, none), withGradients)) << empty;
  }
}

TEST_P(Tables, ABiasForEachKey) {
  const Graph graph = graphWith("t f16 B,70", "score + t[b, kv_idx // 3]");
  expectOwnWalk(graph, inputsFor(graph, sizes));
}

TEST_P(Tables, OtherIndicesTakeAnExactSum) {
  const Graph graph = graphWith("t f32 400", "score + t[q_idx + kv_idx]");
  const TensorMap inputs = inputsFor(graph, sizes);
  Work work;
  EXPECT_TRUE(matchesEager(graph, inputs, withGradients, runCounted(graph, inputs, withGradients, work)));
  EXPECT_FALSE(work.contains("table_gradient"));
}

} // namespace
} // namespace samebits
