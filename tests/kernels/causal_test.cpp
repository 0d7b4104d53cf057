// The main case, causal bf16 attention with head size 128: its results, its promises and its cost.

#include "check/sequence.h"
#include "codegen/audit/masked_copies.h"
#include "tests/kernels/harness.h"

namespace samebits {
namespace {

using Causal = KernelTest;
ON_AMD_TARGETS(Causal);

TEST_P(Causal, MatchesEagerAtAnyLengthsWithoutRecompiling) {
  // Where queries outnumber keys, the first rows keep no key.
  for (const auto& [queries, keys] :
       {std::pair(1, 1), {1, 131}, {63, 65}, {64, 64}, {257, 257}, {290, 33}, {33, 2090}})
    EXPECT_TRUE(runsLikeEager(causalGraph(), causalInputs(1, 2, 1, queries, keys), withGradients))
        << queries << " queries, " << keys << " keys";
  EXPECT_TRUE(runsLikeEager(causalGraph(), causalInputs(2, 6, 2, 50, 70), withGradients));
}

TEST_P(Causal, SumsTheGradientsOfKeysThatTheBatchShares) {
  const SizeValues sizes{{"B", 3}, {"Bkv", 1}, {"H", 2}, {"Hkv", 2}, {"Lq", 40}, {"Lkv", 70}};
  EXPECT_TRUE(runsLikeEager(causalGraph(), inputsFor(causalGraph(), sizes), withGradients));
}

TEST_P(Causal, WritesEveryResultWhenASizeIsZero) {
  for (const TensorMap& inputs :
       {causalInputs(0, 2, 1, 5, 5), causalInputs(1, 0, 0, 5, 5), causalInputs(1, 0, 1, 5, 5),
        causalInputs(1, 2, 1, 0, 5), causalInputs(1, 2, 1, 5, 0), causalInputs(1, 2, 1, 300, 0)})
    EXPECT_TRUE(runsLikeEager(causalGraph(), inputs, withGradients))
        << describeShape(inputs.at("q").shape()) << " on " << describeShape(inputs.at("k").shape());
}

TEST_P(Causal, TakesAnAbsentGradientAsZero) {
  for (const char* absent : {"grad_o", "grad_lse"}) {
    TensorMap inputs = causalInputs(1, 2, 1, 40, 40);
    inputs.erase(absent);
    EXPECT_TRUE(runsLikeEager(causalGraph(), inputs, withGradients)) << absent;
  }
}

TEST_P(Causal, KeepsItsBitsOverSchedulesComputeUnitsAndOldMemory) {
  // One shape decodes. The other is the one on which --fast drifts, below.
  const TensorMap inputs = causalInputs(1, 2, 1, 8, 264);
  const TensorMap prefillInputs = causalInputs(1, 2, 1, 256, 256);
  const std::array expected{run(causalGraph(), inputs, withGradients),
                            run(causalGraph(), prefillInputs, withGradients)};
  for (uint32_t seed = 2; seed < 102; ++seed) {
    const Variation variation{.staging = {.poison = static_cast<uint8_t>(seed * 37)},
                              .scheduleSeed = seed,
                              .computeUnits = std::array{32U, 38U, 256U, 304U}[seed / 2 % 4]};
    ASSERT_TRUE(sameBits(expected[seed % 2],
                         run(causalGraph(), seed % 2 ? prefillInputs : inputs, withGradients, variation)))
        << "seed " << seed;
  }
}

TEST_P(Causal, DriftsWhenFast) {
  const TensorMap inputs = causalInputs(1, 2, 1, 256, 256);
  const auto runFast = [&](uint64_t seed) {
    return engine(/*fast=*/true).run(causalGraph(), inputs, withGradients, {.scheduleSeed = seed});
  };
  const TensorMap first = runFast(1);
  EXPECT_TRUE(matchesEager(causalGraph(), inputs, withGradients, first));
  bool drifts = false;
  for (uint64_t seed = 2; seed < 102 && !drifts; ++seed)
    drifts = !sameBits(first, runFast(seed));
  EXPECT_TRUE(drifts);
}

TEST_P(Causal, GivesABatchOfEightTheBitsOfEightOfOneAndTwoOfFour) {
  const TensorMap inputs = causalInputs(8, 2, 1, 70, 70);
  const TensorMap whole = run(causalGraph(), inputs, withGradients);
  for (const int size : {1, 4})
    for (int first = 0; first < 8; first += size)
      EXPECT_TRUE(sameBits(sliced(whole, 0, first, size),
                           run(causalGraph(), sliced(inputs, 0, first, size), withGradients)))
          << size << " from " << first;
}

TEST_P(Causal, KeepsItsBitsInEveryLayout) {
  for (const int queries : {3, 150}) {
    const TensorMap inputs = causalInputs(2, 2, 2, queries, 90);
    const TensorMap expected = run(causalGraph(), inputs, withGradients);
    for (const Layout layout : {Layout::Transposed, Layout::Scattered})
      EXPECT_TRUE(sameBits(expected, run(causalGraph(), inputs, withGradients, {.staging = {layout}})));
  }
}

TEST_P(Causal, DecodesATokenOver20000KeysToTheBitsOfPrefill) {
  constexpr int64_t queries = 140;
  constexpr int64_t keys = 20000;
  TensorMap inputs = causalInputs(1, 2, 1, queries, keys);
  // Later keys grow, so that the running maximum moves in every segment.
  Tensor& key = inputs.at("k");
  for (int64_t i = 0; i < key.elementCount(); ++i)
    key.set(i, key.get(i) * (1 + 4.0 * static_cast<double>(i) / static_cast<double>(key.elementCount())));
  Work prefill;
  const TensorMap expected =
      sliced(runCounted(causalGraph(), inputs, forwardOnly, prefill), 2, queries - 1, 1);
  EXPECT_GT(prefill["prefill"].mfma, 0U);

  const TensorMap token{
      {"q", copyOf(narrow(inputs.at("q").view(), 2, queries - 1, 1))}, {"k", key}, {"v", inputs.at("v")}};
  Work dense;
  EXPECT_TRUE(sameBits(expected, runCounted(causalGraph(), token, forwardOnly, dense)));
  EXPECT_GT(dense["decode"].workgroups, 4U) << "the keys must span several segments";
  EXPECT_TRUE(matchesEager(causalGraph(), token, forwardOnly, expected));

  const auto withoutBatch = [&](const char* name) {
    const TensorView view = token.at(name).view();
    return copyOf({view.data,
                   view.dtype,
                   {view.shape.begin() + 1, view.shape.end()},
                   {view.strides.begin() + 1, view.strides.end()}});
  };
  const Sequence sequence{
      .inputs = {{"query", withoutBatch("q")}, {"key", withoutBatch("k")}, {"value", withoutBatch("v")}}};
  for (const int64_t pageSize : {16, 7}) {
    const TensorMap pages = joinSequences({sequence}, Storage::Paged, pageSize);
    const TensorMap paged{{"q", token.at("q")},
                          {"k", pages.at("key")},
                          {"v", pages.at("value")},
                          {"table", pages.at("page_table")},
                          {"lens", pages.at("kv_lens")}};
    EXPECT_TRUE(sameBits(expected, run(pagedCausalGraph(), paged, forwardOnly))) << "pages of " << pageSize;
  }
}

TEST_P(Causal, FewKeysShareOutTheirQueriesForTheSameBits) {
  const TensorMap inputs = causalInputs(460, 17, 1, 2, 3);
  Work many;
  Work few;
  EXPECT_TRUE(sameBits(sliced(runCounted(causalGraph(), inputs, withGradients, many), 0, 7, 2),
                       runCounted(causalGraph(), sliced(inputs, 0, 7, 2), withGradients, few)));
  EXPECT_FALSE(many.contains("add_parts"));
  EXPECT_EQ(few["key_gradient"].workgroups, 2U * 3);
  // A part may begin within one segment of queries, and end within the next.
  EXPECT_TRUE(runsLikeEager(causalGraph(), causalInputs(1, 5, 1, 2100, 70), withGradients));
}

TEST_P(Causal, EqualBlocksShareOutTheirQueriesWhereTheLastRoundIsShort) {
  const Graph graph =
      graphOf("q bf16 B,9,2,32; k bf16 B,1,3,32; v bf16 B,1,3,32", attentionOf(""), outAndLse);
  const int64_t units = emulator::computeUnitsOf(GetParam());
  const int64_t batch = units * 8 / 5;
  const TensorMap inputs = inputsFor(graph, {{"B", 2 * units}});
  Work even;
  Work uneven;
  EXPECT_TRUE(sameBits(sliced(runCounted(graph, inputs, withGradients, even), 0, 0, batch),
                       runCounted(graph, sliced(inputs, 0, 0, batch), withGradients, uneven)));
  EXPECT_FALSE(even.contains("add_parts"));
  EXPECT_TRUE(uneven.contains("add_parts"));
}

TEST_P(Causal, DecodesToTheSameBitsInAnyBatchAndOnAnyChip) {
  const TensorMap inputs = causalInputs(3, 4, 1, 1, 4200);
  const TensorMap last = sliced(run(causalGraph(), inputs, withGradients), 0, 2, 1);
  EXPECT_TRUE(
      sameBits(last, run(causalGraph(), sliced(inputs, 0, 2, 1), withGradients, {.computeUnits = 32})));
}

TEST_P(Causal, DecodesToTheBitsOfPrefillWhileEveryTileRaisesTheReference) {
  // Tiles are taken from the last, so early keys score highest. The steeper slope leads to shifted scores.
  for (const double slope : {0.5, 64.0}) {
    TensorMap inputs = causalInputs(1, 3, 1, 50, 700);
    for (int64_t key = 0; key < 700; ++key)
      inputs.at("k").set(key * 128, slope * static_cast<double>(700 - key));
    for (int64_t row = 0; row < 150; ++row)
      inputs.at("q").set(row * 128, static_cast<double>(row % 5 * 4));
    Work work;
    const TensorMap expected = sliced(runCounted(causalGraph(), inputs, forwardOnly, work), 2, 35, 15);
    TensorMap last = sliced({{"q", inputs.at("q")}}, 2, 35, 15);
    last.insert({{"k", inputs.at("k")}, {"v", inputs.at("v")}});
    EXPECT_TRUE(sameBits(runCounted(causalGraph(), last, forwardOnly, work), expected)) << slope;
    EXPECT_TRUE(work.contains("prefill") && work.contains("decode"));
  }
}

TEST_P(Causal, DecodingReadsEachKeyAndValueOnce) {
  const TensorMap inputs = causalInputs(2, 16, 2, 1, 4200);
  Work work;
  runCounted(causalGraph(), inputs, forwardOnly, work);
  const double cacheBytes = 2 * 2 * static_cast<double>(inputs.at("k").elementCount());
  EXPECT_NEAR(static_cast<double>(work.at("decode").globalBytesRead) / cacheBytes, 1.03, 0.03);
}

TEST_P(Causal, GivesNoGradientThroughTheScoreOfARowsOnlyKey) {
  TensorMap inputs = causalInputs(1, 8, 1, 1, 1);
  inputs.erase("grad_lse");
  const TensorMap results = run(causalGraph(), inputs, withGradients);
  for (const char* name : {"grad_q", "grad_k"})
    EXPECT_EQ(valuesOf(results.at(name)), std::vector<double>(results.at(name).elementCount())) << name;
}

TEST_P(Causal, TakesScoresNearTheLowestFloatWithoutAMod) {
  // One column gives every score of a row the same huge product, which swallows the others.
  for (const double factor : {-0x1p50, -0x1p77}) {
    TensorMap inputs = causalInputs(1, 1, 1, 70, 70);
    for (int64_t row = 0; row < 70; ++row) {
      inputs.at("q").set(row * 128, factor);
      inputs.at("k").set(row * 128, 0x1p50);
    }
    EXPECT_TRUE(runsLikeEager(causalGraph(), inputs, withGradients)) << factor;
  }
}

TEST_P(Causal, SkipsMaskedTilesAtLength2048) {
  // No kernel can do full attention in less than two products of 2048 by 2048 by 128.
  constexpr double fullFlop = 2 * 2 * 2048.0 * 2048 * 128;
  const auto shareOfFull = [](const Graph& graph, const TensorMap& inputs) {
    Work work;
    EXPECT_TRUE(matchesEager(graph, inputs, forwardOnly, runCounted(graph, inputs, forwardOnly, work)));
    return static_cast<double>(work.at("prefill").mfmaFlop) / fullFlop;
  };
  EXPECT_LE(shareOfFull(causalGraph(), causalInputs(1, 1, 1, 2048, 2048)), 0.6);
  const Graph documents =
      graphOf("q bf16 1,1,2048,128; k bf16 1,1,2048,128; v bf16 1,1,2048,128; doc i32 2048 i0 // 256",
              attentionOf(field("mask_mod", "doc[q_idx] == doc[kv_idx]")), outAndLse);
  EXPECT_LE(shareOfFull(documents, inputsFor(documents)), 0.2);
  // The heads of a group share a block of few positions, which leaves less of the diagonal's tiles unused.
  EXPECT_LE(shareOfFull(causalGraph(), causalInputs(1, 8, 1, 512, 512)) * 2, 0.6);
}

TEST_P(Causal, MeetsNoLdsBankConflict) {
  Work work;
  for (const int queries : {1, 200})
    runCounted(causalGraph(), causalInputs(1, 2, 1, queries, 200), withGradients, work);
  for (const char* label : {"prefill", "decode", "query_gradient", "key_gradient"}) {
    EXPECT_GT(work[label].lds, 0U) << label;
    EXPECT_EQ(work[label].ldsConflictCycles, 0U) << label;
  }
}

TEST_P(Causal, KeepsABranchAroundAllMaskedWorkForTheAudit) {
  for (const std::string& object : programOf(causalGraph(), withGradients)->objects) {
    const std::vector<emulator::Instruction> code = emulator::readObjectFile(object).code;
    for (auto in = code.begin(); in != code.end(); ++in) {
      if (!in->is("s_and_saveexec"))
        continue;
      const auto next = std::find_if(in, code.end(), [](const emulator::Instruction& each) {
        return each.branchTarget() || followsMask(each);
      });
      EXPECT_TRUE(next != code.end() && next->is("s_cbranch_exec")) << in->address;
    }
  }
}

TEST_P(Causal, SpillsNoRegister) {
  for (const std::string& object : programOf(causalGraph(), withGradients)->objects) {
    const emulator::CodeObject code = emulator::CodeObject::load(object);
    for (const emulator::KernelInfo& kernel : code.kernels()) {
      EXPECT_EQ(kernel.vectorSpills, 0U) << kernel.name;
      EXPECT_EQ(kernel.scratchBytes, 0U) << kernel.name;
    }
  }
}

} // namespace
} // namespace samebits
