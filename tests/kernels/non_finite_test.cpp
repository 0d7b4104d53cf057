// A NaN or an infinity in a key or a value reaches only the rows that keep it.

#include "tests/kernels/harness.h"

#include <cmath>

namespace samebits {
namespace {

using NonFinite = KernelTest;
ON_AMD_TARGETS(NonFinite);

TensorMap with(TensorMap inputs, const std::string& name, int64_t index, double value) {
  inputs[name] = copyOf(inputs.at(name).view());
  inputs[name].set(index, value);
  return inputs;
}

TEST_P(NonFinite, KeysLeaveEarlierRowsTheirBits) {
  const TensorMap clean = causalInputs(1, 2, 1, 100, 100);
  const TensorMap expected = run(causalGraph(), clean, withGradients);
  const TensorMap early = sliced(
      {{"o", expected.at("o")}, {"lse", expected.at("lse")}, {"grad_q", expected.at("grad_q")}}, 2, 0, 70);
  for (const auto& [name, value] : {std::pair("v", NAN), {"v", INFINITY}, {"k", NAN}}) {
    const TensorMap inputs = with(with(clean, name, 70 * 128 + 5, value), name, 80 * 128 + 9, -value);
    Work work;
    const TensorMap results = runCounted(causalGraph(), inputs, withGradients, work);
    EXPECT_TRUE(sameBits(early, sliced(results, 2, 0, 70))) << name;
    // The later rows are not finite in just the columns that eager's are not.
    EXPECT_TRUE(matchesEager(causalGraph(), inputs, forwardOnly, results)) << name;
    EXPECT_FALSE(std::isfinite(results.at("grad_q").get(70 * 128)));
    EXPECT_GT(work.at("second_gradient_pass").mfma, 0U);
  }
}

TEST_P(NonFinite, CostNoProductWhereThereAreNone) {
  Work work;
  runCounted(causalGraph(), causalInputs(1, 2, 1, 100, 100), withGradients, work);
  EXPECT_EQ(work.at("second_pass").mfma + work.at("second_gradient_pass").mfma, 0U);
}

TEST_P(NonFinite, KeysThatNoRowKeepsChangeNoBit) {
  const Graph graph =
      graphOf("q f16 1,2,L,40; k f16 1,1,2100,40; v f16 1,1,2100,40; slope f32 2",
              attentionOf(field("mask_mod", "kv_idx % 64 != 3 and (kv_idx < 20 or kv_idx > 2000)") +
                          field("score_mod", "score * slope[h]")),
              outAndLse);
  for (const int64_t queries : {1, 70}) {
    const TensorMap clean = inputsFor(graph, {{"L", queries}});
    TensorMap inputs = clean;
    for (const int64_t key : {3, 25, 2000, 2051})
      inputs = with(with(inputs, "k", key * 40 + 39, -INFINITY), "v", key * 40, NAN);
    EXPECT_TRUE(sameBits(run(graph, clean, withGradients), run(graph, inputs, withGradients))) << queries;
  }
}

} // namespace
} // namespace samebits
