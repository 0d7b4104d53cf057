#include "runtime/eager/compare.h"
#include "runtime/eager/exponential.h"
#include "runtime/made_up.h"
#include "tests/eager/graphs.h"
#include "tests/expect_error.h"

#include <cmath>

namespace samebits {
namespace {

constexpr double inf = std::numeric_limits<double>::infinity();

Tensor evaluate(const std::string& expr, const std::string& type, const EagerOptions& options = {}) {
  const Graph graph = graphOf("t i32 4 10 * (i0 + 1); m f16 2,3 i0 - i1 / 2; none f32 0",
                              mapOf("y", "3", expr, type), R"("y")");
  return runEager(graph, completeInputs(graph, {}, {}), false, options).at("y");
}

TEST(Expression, IntegersMeanWhatPythonMeans) {
  constexpr int64_t lowest = std::numeric_limits<int64_t>::min();
  const std::vector<std::pair<std::string, int64_t>> cases{
      {"1 + 2 * 3 - 4 - 5", -2},
      {"-2 ** 2", -4},
      {"2 ** 3 ** 2", 512},
      {"1 | 6 ^ 3 & 2 << 0", 5},
      {"1 << 2 + 1", 8},
      {"-7 // 2", -4},
      {"7 // -2", -4},
      {"-7 % 3", 2},
      {"7 % -3", -2},
      {"-6 % 3", 0},
      {"7 // 0 + 7 % 0", 0},
      {"-9223372036854775808 // -1", lowest},
      {"-9223372036854775808 % -1", 0},
      {"9223372036854775807 + 1", lowest},
      {"0xffff_ffff_ffff_ffff + 0b11 + 0o10", 10},
      {"3 ** 39", 4052555153018976267},
      {"2 ** (t[0] - 11)", 0},
      {"(-1) ** (t[0] - 13)", -1},
      {"-8 >> 1", -4},
      {"-8 >> 64", -1},
      {"(1 << 64) + (1 << -1)", 0},
      {"~5", -6},
      {"~True", 0},
      {"True + True", 2},
      {"-True", -1},
      {"not 3 == 4", 1},
      {"1 < 2 < 2", 0},
      {"3 > 2 == 2 != 0", 1},
      {"2 and 5", 5},
      {"0 or 7", 7},
      {"1 if 2 and 1 else 0", 1},
      {"1 if 0 else 2 if 0 else 3", 3},
      {"where(0.5, 4, 5)", 4},
      {"abs(-3) + min(4, 2, 9) + max(1, True)", 6},
      {"clamp(9, 0, 5) + clamp(1, 7, 5)", 10},
      {"int(-2.7)", -2},
      {"int(inf)", -(lowest + 1)},
      {"int(inf - inf)", 0},
      {"t[-1] + t[4] + t[-5]", 40},
      {"t[t[0] // 10]", 20},
      {"t[9223372036854775807] + t[-9223372036854775808]", 0},
      {"sum(t[i] > 10 for i in range(4))", 3},
      {"i = 5; sum(sum(i * j for j in range(3)) for i in range(4)) + i", 23},
      {"x = 1; x = x + 1; x", 2},
      {"\u03b8 = 4; \u03b8 + 1", 5},
      {"all(False for i in range(0)) + any([t[i] == 30 for i in range(4)])", 2},
  };
  for (const auto& [expr, expected] : cases)
    EXPECT_EQ(*reinterpret_cast<int64_t*>(evaluate(expr, "i64").data()), expected) << expr;
}

TEST(Expression, FloatsComputeInF32) {
  const std::vector<std::pair<std::string, double>> cases{
      {"7 / 2", 3.5},
      {"1 / 0", inf},
      {"2 ** -(i0 + 2)", 0.25},
      {"(-2.0) ** 3", -8},
      {"-7.5 // 2", -4},
      {"-7.5 % 2", 0.5},
      {"1.5 // 0 + 1.5 % 0", 0},
      {"16777216.0 + 1 - 16777216", 0},
      {"1e38 * 10 / 10", inf},
      {".5e1 + 1.", 6},
      {"m[0, -1] + none[0]", -1},
      {"floor(-1.5) * ceil(1.5)", -4},
      {"exp(1)", 2.718281828},
      {"exp2(3) + log2(8)", 11},
      {"log(2)", 0.693147181},
      {"log1p(1e-9)", 1e-9},
      {"tanh(1)", 0.761594156},
      {"sigmoid(1)", 0.731058579},
      {"sigmoid(-200)", 0},
      {"erf(1)", 0.842700793},
      {"sqrt(9) + rsqrt(4)", 3.5},
      {"sin(1)", 0.841470985},
      {"cos(1)", 0.540302306},
      {"atan(-1)", -0.785398163},
      {"bf16(257) + f16(2051)", 256 + 2052},
      {"f64(16777216) + 1 - 16777216", 1},
      {"(f64(1) + 0.1 - 1.1) * 1e9", 0},
      {"float(f64(16777216) + 1) - 16777216", 0},
      {"detach(3) + with_gradient(0.5, 9)", 3.5},
      {"1 if True else log(-1)", 1},
      {"float(log(-1) != log(-1))", 1},
  };
  for (const auto& [expr, expected] : cases)
    EXPECT_FLOAT_EQ(evaluate(expr, "f32").get(0), expected) << expr;
  for (const std::string expr : {"min(1, log(-1))", "max(log(-1), 1)", "clamp(log(-1), 0, 1)"})
    EXPECT_TRUE(std::isnan(evaluate(expr, "f32").get(0))) << expr;
  EXPECT_EQ(evaluate("16777216.0 + 1 - 16777216", "f32", {Precision::F64}).get(0), 1);
  EXPECT_EQ(valuesOf(evaluate("256 + i0 * 1.5", "bf16")), (std::vector<double>{256, 258, 260}));
}

TEST(Expression, AGradientCanBeStoppedOrReplaced) {
  for (const auto& [expr, slope] : {std::pair{"x[0] * detach(x[0])", 3},
                                    {"with_gradient(floor(x[0]), 5 * x[0])", 5},
                                    {"bf16(x[0]) * f64(x[0])", 6}}) {
    const Graph graph = graphOf("x f32 1 3", mapOf("y", "1", expr), R"("y")");
    const TensorMap inputs = completeInputs(graph, {{"grad_y", tensorOf(DType::F32, {1}, {1})}}, {});
    EXPECT_EQ(runEager(graph, inputs, true).at("grad_x").get(0), slope) << expr;
  }
}

TEST(Expression, AQuerysPositionCountsFromTheFirstKeyUnlessTheGraphHasThatName) {
  const auto lastKept = [](const std::string& more, const std::string& mask) {
    const Graph graph = graphOf("q f32 1,1,2,1 0; k f32 1,1,5,1; v f32 1,1,5,1 i2" + more,
                                attentionOf(fmt::format(R"("mask_mod": "{}")", mask)), R"("o")");
    return valuesOf(runEager(graph, completeInputs(graph, {}, {}), false).at("o"));
  };
  EXPECT_EQ(lastKept("", "kv_idx == q_pos"), (std::vector<double>{3, 4}));
  EXPECT_EQ(lastKept("", "q_pos = 1; kv_idx == q_pos"), (std::vector<double>{1, 1}));
  EXPECT_EQ(lastKept("; q_pos i32 2 2 - i0", "kv_idx == q_pos[q_idx]"), (std::vector<double>{2, 1}));
  EXPECT_EQ(lastKept("; f16 i32 1 2", "kv_idx == f16(f16[0])"), (std::vector<double>{2, 2}));
}

TEST(Expression, VectorisedFunctionsAreWithinThreeUlps) {
  for (int step = -200000; step < 44000; ++step) {
    const auto x = static_cast<float>(std::exp(step * 1e-4));
    ASSERT_NEAR(eager::exponential(-x) / std::exp(-double{x}), 1, 0x3p-24) << x;
    ASSERT_NEAR(eager::hyperbolicTangent(-x) / std::tanh(-double{x}), 1, 0x3p-23) << x;
  }
  EXPECT_EQ(eager::hyperbolicTangent(INFINITY), 1);
  EXPECT_TRUE(std::isnan(eager::hyperbolicTangent(NAN)));
}

TEST(Expression, WarnsOnlyOfFaultsThatReachAKeptPosition) {
  std::string warnings;
  const EagerOptions options{.warn = [&](const std::string& text) { warnings += text + '\n'; }};
  for (const std::string expr :
       {"t[i0 + 2] if i0 < 2 else 0", "i0 < 2 and t[i0 + 2] > 0", "i0 == 0 or 6 // i0 > 2", "t[i0 - 4]"})
    evaluate(expr, "i32", options);
  const auto attend = [&](const std::string& mask) {
    const Graph graph =
        graphOf("q f32 1,1,4,2; k f32 1,1,4,2; v f32 1,1,4,2",
                attentionOf(R"x("score_mod": "score + 1 % (q_idx - kv_idx)", "mask_mod": ")x" + mask + '"'),
                R"("o")");
    runEager(graph, completeInputs(graph, {}, {}), false, options);
  };
  attend("q_idx > kv_idx");
  EXPECT_EQ(warnings, "");
  attend("q_idx >= kv_idx");
  EXPECT_TRUE(warnings.starts_with("g.json:1:") &&
              warnings.ends_with("a number is divided by zero at a kept position, which gave 0\n"))
      << warnings;
  evaluate("t[i0 + 2]", "i32", options);
  EXPECT_TRUE(warnings.find("index [4] is out of range for 't' of shape [4]") != std::string::npos)
      << warnings;
}

/// The largest relative gap between eager's gradients and central differences of its forward pass.
double gapToDifferences(const Graph& graph, double plantedFactor = 1) {
  TensorMap inputs = completeInputs(graph, {}, {.gradients = true});
  const UnroundedResults gradients = runEagerUnrounded(graph, inputs, true);
  const auto loss = [&] {
    double sum = 0;
    for (const auto& [name, values] : runEagerUnrounded(graph, inputs, false, {.threads = 1}))
      for (int64_t i = 0; i < std::ssize(values); ++i)
        sum += values[i] == -inf ? 0 : values[i] * inputs.at("grad_" + name).get(i);
    return sum;
  };
  double gap = 0;
  for (const TensorDecl& declared : graph.tensors) {
    if (!declared.wantsGrad)
      continue;
    Tensor& tensor = inputs.at(declared.name);
    for (int64_t i = 0; i < tensor.elementCount(); i += 1 + tensor.elementCount() / 23) {
      const double middle = tensor.get(i);
      const auto probe = [&](double step) {
        tensor.set(i, middle + step);
        return std::pair(tensor.get(i), loss());
      };
      const auto [high, highLoss] = probe(1e-5);
      const auto [low, lowLoss] = probe(-1e-5);
      tensor.set(i, middle);
      const double slope = (highLoss - lowLoss) / (high - low);
      const double error =
          std::abs(gradients.at(gradientName(declared))[i] * plantedFactor - slope) / (1 + std::abs(slope));
      gap = std::max(gap, std::isnan(error) ? inf : error);
    }
  }
  return gap;
}

TEST(Derivatives, OfEveryOperationMatchFiniteDifferences) {
  const auto gap = [](const std::string& expr, double plantedFactor = 1) {
    const std::string names = "a = x[i0, i1]; c = y[i1]; p = abs(a) + 0.5; ";
    return gapToDifferences(
        graphOf("x f32 3,150; y f32 150; s f32", mapOf("z", "3,150", names + expr), R"("z")"), plantedFactor);
  };
  for (const std::string expr :
       {"-a * c + s - c", "c / p", "p ** c + a ** 2", "(a * 3) % (c * c + 1) + a // c",
        "min(a, c) + 2 * max(a, s)", "clamp(a, c, s + 1)", "exp(a) + exp2(c)",
        "log(p) + log2(p + c * c) + log1p(p)", "tanh(a) * sigmoid(c)", "erf(a)", "sqrt(p) + rsqrt(p * 2)",
        "sin(a) * cos(c)", "floor(a) * ceil(c) + int(s)", "sqrt(a) if a > 0.1 else c",
        "y[i1 * i1 % 200 - 170] * y[i0]", "a * rsqrt(sum(x[i0, j] ** 2 for j in range(150)))", "s * s"})
    EXPECT_LT(gap(expr), 1e-6) << expr;
  EXPECT_GT(gap("exp(a)", 1.0001), 1e-5);
}

TEST(Derivatives, OfEveryNodeMatchFiniteDifferences) {
  const std::string both = R"("o", "lse")";
  const std::vector<Graph> graphs{
      graphOf("q f32 2,4,200,3; k f32 1,2,140,3; v f32 1,2,140,2; sinks f32 4",
              attentionOf(R"("sinks": "sinks", "mask_mod": "q_idx - 50 >= kv_idx")"), both),
      graphOf(
          "q f32 2,2,9,3; k f32 2,1,11,3; v f32 2,1,11,2; p f32 2; table f32 5; t f32",
          attentionOf(
              R"x("score_mod": "tanh(score * t) + p[h] * log(q_idx - kv_idx) + table[kv_idx % 7] * q[0, 0, 0, 0]",
                              "mask_mod": "q_idx > kv_idx", "scale": 0.8)x"),
          both),
      graphOf("q f32 9,2,3; k f32 12,1,3; v f32 12,1,2; cq i32 4 i0 * i0; ck i32 4 min(i0 * 6, 12)",
              attentionOf(R"("cu_seqlens_q": "cq", "cu_seqlens_kv": "ck")"), R"("lse")"),
      graphOf("x f32 1,2,6,3", R"({"op": "attention", "query": "x", "key": "x", "value": "x", "out": "o"})",
              R"("o")"),
      graphOf("x f32 2,70,131; w f32 133,131; c f32 133",
              R"({"op": "linear", "input": "x", "weight": "w", "bias": "c", "out": "y"},)" +
                  mapOf("z", "70", "y[0, i0, 132] * x[1, i0, 0]"),
              R"("y", "z")"),
  };
  for (const Graph& graph : graphs)
    EXPECT_LT(gapToDifferences(graph), 1e-6) << &graph - graphs.data();
}

TEST(Comparison, FindsPlantedErrorsAndSaysWhereTheyLie) {
  const Graph graph =
      graphOf("x f16 4,100", mapOf("y", "4,100", "x[i0, i1] / 3 if i1 > 0 else -inf", "f16"), R"("y")");
  const TensorMap inputs = completeInputs(graph, {}, {});
  const ExpectedResult expected = computeReference(graph, inputs, false).at(0);
  const auto compareAfter = [&](int64_t first, int64_t count, double (*change)(double)) {
    Tensor result = runEager(graph, inputs, false).at("y");
    for (int64_t i = first; i < first + count; ++i)
      result.set(i, change(result.get(i)));
    return compareResult(expected, result);
  };
  EXPECT_TRUE(compareAfter(0, 0, nullptr).passed);
  const Comparison shifted = compareAfter(264, 32, [](double x) { return x + 0.01; });
  EXPECT_EQ(shifted.wrongCount, 32);
  EXPECT_EQ(shifted.clusters, "axis 0: 2 of 4; axis 1: 64-95 of 100");
  EXPECT_EQ(compareAfter(107, 1, [](double) { return std::nan(""); }).worstIndex,
            (std::vector<int64_t>{1, 7}));
  EXPECT_FALSE(compareAfter(107, 1, [](double) { return inf; }).passed);
  EXPECT_FALSE(compareAfter(100, 1, [](double) { return -65504.0; }).passed);
}

} // namespace
} // namespace samebits
