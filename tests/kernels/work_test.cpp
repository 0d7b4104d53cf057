// A batch may mix prefill, chunks and single tokens, and pays for the keys that it really has.

#include "tests/kernels/harness.h"

#include <numeric>

namespace samebits {
namespace {

constexpr int64_t pageSize = 64;
const std::string causal = field("mask_mod", "q_pos >= kv_idx");

const Graph& pagedGraph() {
  static const Graph graph = wanting(
      graphOf(
          "q f16 T,2,32; k f16 Pages,64,1,32; v f16 Pages,64,1,32; cu i32 Offsets; table i32 B,P; lens i32 B",
          attentionOf(causal + field("cu_seqlens_q", "cu") + field("page_table", "table") +
                      field("kv_lens", "lens")),
          R"("o")"),
      {});
  return graph;
}

Tensor listOf(const std::vector<double>& values) {
  return tensorOf(DType::I32, {std::ssize(values)}, values);
}

Tensor offsetsOf(const std::vector<double>& lengths) {
  std::vector<double> offsets{0};
  std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(offsets));
  return listOf(offsets);
}

/// Sequences take the pool's pages in turn, and share them once it is used up.
TensorMap pagedInputs(const std::vector<double>& queries, const std::vector<double>& keys, int64_t pages,
                      int64_t tableWidth) {
  Tensor table(DType::I32, {std::ssize(keys), tableWidth});
  for (int64_t b = 0, next = 0; b < std::ssize(keys); ++b)
    for (int64_t entry = 0; entry * pageSize < static_cast<int64_t>(keys[b]); ++entry)
      table.set(b * tableWidth + entry, static_cast<double>(next++ % pages));
  return inputsFor(pagedGraph(), {{"T", std::reduce(queries.begin(), queries.end())}, {"Pages", pages}},
                   {{"cu", offsetsOf(queries)}, {"table", table}, {"lens", listOf(keys)}});
}

class MixedBatch : public KernelTest {
protected:
  static int64_t workspaceFor(const TensorMap& inputs) {
    const Executable executable(pagedGraph(), programOf(pagedGraph(), forwardOnly),
                                std::make_shared<EmulatedDevice>(GetParam(), EmulatorSettings{}));
    return StagedRun(executable, inputs, forwardOnly).scratchSizes().workspaceBytes;
  }
};
ON_AMD_TARGETS(MixedBatch);

TEST_P(MixedBatch, GivesEachSequenceItsScheduleAndTheBitsThatItHasAlone) {
  const std::vector<double> queries{1, 400, 0, 30, 2};
  const std::vector<double> keys{4200, 400, 70, 300, 2100};
  const TensorMap inputs = pagedInputs(queries, keys, 120, 66);
  Work work;
  const TensorMap together = runCounted(pagedGraph(), inputs, forwardOnly, work);
  EXPECT_TRUE(matchesEager(pagedGraph(), inputs, forwardOnly, together));
  EXPECT_GT(work["prefill"].mfma, 0U);
  EXPECT_GT(work["decode"].mfma, 0U);
  for (const int64_t b : {0, 1, 3, 4}) {
    const auto first = static_cast<int64_t>(inputs.at("cu").get(b));
    const auto count = static_cast<int64_t>(queries[b]);
    TensorMap alone = sliced({{"table", inputs.at("table")}, {"lens", inputs.at("lens")}}, 0, b, 1);
    alone.merge(sliced({{"q", inputs.at("q")}}, 0, first, count));
    alone.insert({{"cu", offsetsOf({queries[b]})}, {"k", inputs.at("k")}, {"v", inputs.at("v")}});
    EXPECT_TRUE(sameBits(sliced(together, 0, first, count), run(pagedGraph(), alone, forwardOnly))) << b;
  }
}

TEST_P(MixedBatch, TakesWorkspaceForItsKeysAndNotForItsTable) {
  const std::vector<double> tokens(8, 1);
  const std::vector<double> keys{2100, 5, 64, 0, 100, 1, 300, 9};
  const TensorMap tight = pagedInputs(tokens, keys, 48, 33);
  const TensorMap wide = pagedInputs(tokens, keys, 48, 20000);
  EXPECT_LT(workspaceFor(wide), 2 * workspaceFor(tight));
  Work work;
  EXPECT_TRUE(
      sameBits(run(pagedGraph(), tight, forwardOnly), runCounted(pagedGraph(), wide, forwardOnly, work)));
  EXPECT_LT(work["decode"].workgroups, 20U);
  EXPECT_EQ(work["prefill"].mfma, 0U);
}

TEST_P(MixedBatch, LeavesToPrefillWhatSharedPagesFindNoRoomFor) {
  const std::vector<double> tokens(3, 1);
  const std::vector<double> keys(3, 2100);
  Work work;
  EXPECT_TRUE(sameBits(run(pagedGraph(), pagedInputs(tokens, keys, 33, 33), forwardOnly),
                       runCounted(pagedGraph(), pagedInputs(tokens, keys, 33, 20000), forwardOnly, work)));
  EXPECT_GT(work["decode"].mfma, 0U);
  EXPECT_GT(work["prefill"].mfma, 0U);
}

TEST_P(MixedBatch, DecodesPackedKeys) {
  const Graph graph = wanting(
      graphOf("q f16 Tq,2,32; k f16 Tk,1,32; v f16 Tk,1,32; cq i32 4; ck i32 4",
              attentionOf(causal + field("cu_seqlens_q", "cq") + field("cu_seqlens_kv", "ck")), outAndLse),
      {});
  const TensorMap inputs = inputsFor(graph, {{"Tq", 3}, {"Tk", 2250}},
                                     {{"cq", offsetsOf({1, 1, 1})}, {"ck", offsetsOf({50, 2100, 100})}});
  Work work;
  EXPECT_TRUE(matchesEager(graph, inputs, forwardOnly, runCounted(graph, inputs, forwardOnly, work)));
  EXPECT_GT(work["decode"].mfma, 0U);
  EXPECT_EQ(work["prefill"].mfma, 0U);
}

} // namespace
} // namespace samebits
