// What kernels find wrong in tables that the host never sees.

#include "runtime/eager/eager.h"
#include "tests/expect_error.h"
#include "tests/kernels/harness.h"

#include <algorithm>
#include <cmath>

namespace samebits {
namespace {

class Reported : public KernelTest {
protected:
  /// The results of a launch that reports `message`, which the next wait raises, once.
  static TensorMap runReporting(const Graph& graph, const TensorMap& inputs, std::string_view message) {
    // Bad offsets can give two sequences the same rows.
    const EmulatorSettings settings{.options = {.checks = false}};
    const Executable executable(graph, programOf(graph, forwardOnly),
                                std::make_shared<EmulatedDevice>(GetParam(), settings));
    const StagedRun staged(executable, inputs, forwardOnly, {.poison = 0});
    staged.launch(Direction::Forward);
    EXPECT_TRUE(failsWith(ErrorKind::BadInput, message, [&] { staged.launch(Direction::Forward); }));
    staged.launch(Direction::Forward);
    EXPECT_TRUE(failsWith(ErrorKind::BadInput, message, [&] { executable.wait(); }));
    return staged.results();
  }

  static bool isAllNan(const TensorMap& tensors) {
    return std::ranges::all_of(tensors, [](const auto& each) {
      return std::ranges::all_of(valuesOf(each.second), [](double x) { return std::isnan(x); });
    });
  }
};
INSTANTIATE_TEST_SUITE_P(, Reported, testing::Values("gfx942"));

TEST_P(Reported, OffsetsOfGroupsOutOfOrder) {
  const Graph graph =
      graphOf("x bf16 9,8; w bf16 3,8,8; given i32 3 i0 * 3; step i32 1 0",
              mapOf("ends", "3", "given[i0] + step[0] * (i0 == 1)", "i32") +
                  R"({"op": "linear", "input": "x", "weight": "w", "offsets": "ends", "out": "y"},)",
              R"("y")");
  TensorMap inputs = inputsFor(graph);
  for (const int step : {-9, 4, 1 << 30}) {
    inputs.at("step").set(0, step);
    runReporting(graph, inputs, "the offsets 'ends' must never decrease");
  }
}

TEST_P(Reported, APackedRowsTailIsZero) {
  const Graph graph = graphOf(
      "q f16 T,2,16; k f16 T,1,16; v f16 T,1,16; sinks f32 2 100 - 99 * i0; slope f32 2; cu i32 3 i0 * 26",
      attentionOf(field("cu_seqlens_q", "cu") + field("cu_seqlens_kv", "cu") + field("sinks", "sinks") +
                  field("score_mod", "score * slope[h]")),
      outAndLse);
  const TensorMap inputs = inputsFor(graph, {{"T", 64}});
  const TensorMap results = run(graph, inputs, withGradients);
  EXPECT_TRUE(matchesEager(graph, inputs, withGradients, results));
  for (const char* name : {"o", "lse", "grad_q", "grad_k", "grad_v"})
    EXPECT_EQ(results.at(name).get(results.at(name).elementCount() - 1), 0) << name;
}

TEST_P(Reported, BadOffsetsSpoilTheRowsThatTheyReach) {
  // A table that a node computes is one that the host cannot check.
  const Graph graph = graphOf("q f16 64,1,8; k f16 64,1,8; v f16 64,1,8; given i32 4",
                              mapOf("cu", "4", "given[i0]", "i32") +
                                  attentionOf(field("cu_seqlens_q", "cu") + field("cu_seqlens_kv", "cu")),
                              R"("o", "cu")");
  const auto withOffsets = [&](const std::vector<double>& offsets) {
    return inputsFor(graph, {}, {{"given", tensorOf(DType::I32, {4}, offsets)}});
  };
  const TensorMap good{{"o", run(graph, withOffsets({0, 20, 40, 64}), forwardOnly).at("o")}};
  const std::vector<std::pair<std::vector<double>, int>> cases{
      {{0, 20, 40, 65}, 40}, {{0, 20, 9, 64}, 9}, {{3, 20, 40, 64}, 0}};
  for (const auto& [offsets, sound] : cases) {
    const TensorMap out{
        {"o", runReporting(graph, withOffsets(offsets), "the cu_seqlens 'cu' must start at 0").at("o")}};
    EXPECT_TRUE(sameBits(sliced(good, 0, 0, sound), sliced(out, 0, 0, sound)));
    EXPECT_TRUE(isAllNan(sliced(out, 0, sound, 64 - sound)));
  }
}

TEST_P(Reported, ABadPageOrLengthSpoilsItsOwnSequence) {
  // Without a mask the decoding kernels look for themselves.
  for (const std::string& mask : {field("mask_mod", "kv_idx != 3"), std::string()}) {
    const Graph graph =
        wanting(graphOf("q f16 2,2,1,8; k f16 5,4,1,8; v f16 5,4,1,8; change i32 2",
                        mapOf("table", "2,70", "i1 % 5 + change[0] * (i0 == 1 and i1 == 66)", "i32") +
                            mapOf("lens", "2", "270 + change[1] * i0", "i32") +
                            attentionOf(field("page_table", "table") + field("kv_lens", "lens") + mask),
                        outAndLse),
                {});
    const auto changed = [&](double page, double length) {
      return inputsFor(graph, {}, {{"change", tensorOf(DType::I32, {2}, {page, length})}});
    };
    const TensorMap good = run(graph, changed(0, 0), forwardOnly);
    EXPECT_TRUE(runsLikeEager(graph, changed(99, -6), forwardOnly));
    for (const auto& [page, length, message] : {std::tuple(4, 0, "page_table 'table'"),
                                                {-2, 0, "page_table 'table'"},
                                                {0, 11, "kv_lens 'lens'"},
                                                {0, -271, "kv_lens 'lens'"}}) {
      const TensorMap results = runReporting(graph, changed(page, length), message);
      EXPECT_TRUE(sameBits(sliced(good, 0, 0, 1), sliced(results, 0, 0, 1)));
      EXPECT_TRUE(isAllNan(sliced(results, 0, 1, 1)));
    }
  }
}

TEST_P(Reported, AFaultInAModIsAnErrorWhereEagersIs) {
  const Graph graph = wanting(
      graphOf(
          "q f16 1,2,70,8; k f16 1,1,70,8; v f16 1,1,70,8; near f32 H,N; valid i32 V 1; kind i32 70 i0 // "
          "30; gain f32 G; step i32 1",
          attentionOf(field("bounds", "error") +
                      field("mask_mod", "0 <= q_idx - kv_idx < 20 and valid[kv_idx] == 1 and kv_idx < 60") +
                      field("score_mod", "score * gain[kind[q_idx]] + near[h, (q_idx - kv_idx) // step[0]]")),
          outAndLse),
      {});
  const auto with = [&](SizeValues sizes, double step = 1) {
    sizes.merge(SizeValues{{"H", 2}, {"N", 20}, {"V", 60}, {"G", 3}});
    return inputsFor(graph, sizes, {{"step", tensorOf(DType::I32, {1}, {step})}});
  };
  EXPECT_TRUE(runsLikeEager(graph, with({}), forwardOnly));
  const std::vector<std::pair<TensorMap, std::string>> cases{{with({{"H", 1}}), "'near'"},
                                                             {with({{"N", 19}}), "'near'"},
                                                             {with({{"V", 59}}), "'valid'"},
                                                             {with({{"G", 2}}), "'gain'"},
                                                             {with({}, 0), "divided by zero"}};
  for (const auto& [inputs, message] : cases) {
    EXPECT_TRUE(failsWith(ErrorKind::BadInput, message, [&] { run(graph, inputs, forwardOnly); }));
    EXPECT_TRUE(failsWith(ErrorKind::BadInput, message, [&] { runEager(graph, inputs, forwardOnly); }));
  }
}

TEST_P(Reported, NoKernelLooksForFaultsThatTheSizesRuleOut) {
  const Graph graph = wanting(graphOf("q f16 1,2,9,8; k f16 1,1,9,8; v f16 1,1,9,8; bias f32 2,N",
                                      attentionOf(field("bounds", "error") +
                                                  field("score_mod", "score + bias[h, q_idx - kv_idx + 8]")),
                                      outAndLse),
                              {});
  Work work;
  runCounted(graph, inputsFor(graph, {{"N", 17}}), forwardOnly, work);
  EXPECT_FALSE(work.contains("check_bounds"));
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "axis 1 of 'bias'",
                        [&] { run(graph, inputsFor(graph, {{"N", 16}}), forwardOnly); }));
}

} // namespace
} // namespace samebits
