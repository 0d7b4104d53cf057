// The reduce node: its values, its gradients, and the order of its tree.

#include "tests/kernels/harness.h"

#include <cmath>

namespace samebits {
namespace {

std::string reduceOf(const std::string& kind, const std::string& out, const std::string& expr) {
  return fmt::format(
      R"({{"op": "reduce", "kind": "{}", "out": "{}", "shape": ["R"], "over": "N", "expr": "{}"}},)", kind,
      out, expr);
}

const Graph& logSoftmax() {
  static const Graph graph =
      graphOf("x f32 R,N",
              reduceOf("max", "top", "x[i0, i1]") + reduceOf("sum", "total", "x[i0, i1]") +
                  reduceOf("sum", "mass", "exp(x[i0, i1] - top[i0])") +
                  mapOf("y", "R,N", "x[i0, i1] - top[i0] - log(mass[i0])"),
              R"("y", "top", "total")");
  return graph;
}

/// The order that docs/numerics.md states.
float sumAsTree(const std::vector<double>& terms) {
  std::vector<float> parts(256);
  for (size_t i = 0; i < terms.size(); ++i)
    parts[i / 8 % parts.size()] += static_cast<float>(terms[i]);
  for (size_t distance = 1; distance < parts.size(); distance *= 2)
    for (size_t i = 0; i < parts.size(); i += 2 * distance)
      parts[i] += parts[i + distance];
  return parts[0];
}

using Reduce = KernelTest;
ON_AMD_TARGETS(Reduce);

TEST_P(Reduce, MatchesEagerInItsStatedOrderAtAnyLength) {
  for (const int64_t length : {1, 9, 16, 300, 528, 1025, 20000}) {
    const TensorMap inputs = inputsFor(logSoftmax(), {{"R", 3}, {"N", length}});
    const TensorMap results = run(logSoftmax(), inputs, withGradients);
    EXPECT_TRUE(matchesEager(logSoftmax(), inputs, withGradients, results)) << length;
    const TensorMap last = sliced(inputs, 0, 2, 1);
    EXPECT_EQ(results.at("total").get(2), sumAsTree(valuesOf(last.at("x")))) << length;
    EXPECT_TRUE(
        sameBits(sliced(results, 0, 2, 1), run(logSoftmax(), last, withGradients, {.scheduleSeed = 7})));
  }
}

TEST_P(Reduce, ANormIsOneKernelWithTheBitsOfSeveral) {
  auto norm = [](const std::string& between) {
    return graphOf("x bf16 R,N; gain f16 N; other f32 1",
                   reduceOf("sum", "squares", "x[i0, i1] * x[i0, i1]") + between +
                       mapOf("scale", "R", "rsqrt(squares[i0] / N)", "bf16") +
                       mapOf("y", "R,N", "x[i0, i1] * scale[i0] * gain[i1]", "bf16") +
                       (between.empty() ? mapOf("z", "1", "other[i0] + 1") : ""),
                   R"("y", "scale", "z")");
  };
  const Graph apart = norm(mapOf("z", "1", "other[i0] + 1"));
  for (const int64_t length : {80, 2064}) {
    const TensorMap inputs = inputsFor(apart, {{"R", 19}, {"N", length}});
    Work work;
    Work workApart;
    const TensorMap results = runCounted(norm(""), inputs, forwardOnly, work);
    EXPECT_TRUE(sameBits(runCounted(apart, inputs, forwardOnly, workApart), results));
    EXPECT_TRUE(sameBits(run(norm(""), inputs, forwardOnly, {{Layout::Scattered}}), results));
    EXPECT_LT(work["map"].globalBytesRead, 1000U);
    EXPECT_GT(workApart["map"].globalBytesRead, 19U * 2 * length);
  }
}

TEST_P(Reduce, TakesNoTermsNanAndTies) {
  const TensorMap none = run(logSoftmax(), inputsFor(logSoftmax(), {{"R", 1}, {"N", 0}}), withGradients);
  EXPECT_EQ(none.at("top").get(0), -INFINITY);
  EXPECT_EQ(none.at("total").get(0), 0);

  const TensorMap inputs{{"x", tensorOf(DType::F32, {2, 3}, {5, -1, 5, 1, NAN, 2})},
                         {"grad_top", tensorOf(DType::F32, {2}, {1, 0})}};
  const TensorMap results = run(logSoftmax(), inputs, withGradients);
  EXPECT_EQ(results.at("top").get(0), 5);
  EXPECT_TRUE(std::isnan(results.at("top").get(1)));
  EXPECT_EQ(valuesOf(sliced(results, 0, 0, 1).at("grad_x")), (std::vector{0.5, 0.0, 0.5}));
}

} // namespace
} // namespace samebits
