// The expression language, compiled through `map`. Row i0 of a result is expression number i0, so one kernel
// holds a whole table.

#include "runtime/eager/eager.h"
#include "tests/kernels/harness.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <ranges>

namespace samebits {
namespace {

using Expression = KernelTest;
ON_AMD_TARGETS(Expression);

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr double largest = std::numeric_limits<float>::max();

/// The expressions read `a` and `c`, which are elements of x and y in their own row.
Graph tableOf(const std::vector<std::string>& expressions, const std::string& operandType,
              const std::string& resultType) {
  std::string text = "a = x[i0, i1]; c = y[i0, i1]; ";
  for (size_t row = 0; row + 1 < expressions.size(); ++row)
    text += fmt::format("({}) if i0 == {} else ", expressions[row], row);
  const std::string shape = fmt::format("{},N", expressions.size());
  return graphOf(fmt::format("x {0} {1}; y {0} {1}", operandType, shape),
                 mapOf("z", shape, text + expressions.back(), resultType), R"("z")");
}

/// Each of `firsts` with each of `seconds`, in every row.
template <typename T>
TensorMap pairsOf(DType type, size_t rows, const std::vector<T>& firsts, const std::vector<T>& seconds) {
  const std::vector shape{static_cast<int64_t>(rows), std::ssize(firsts) * std::ssize(seconds)};
  const TensorMap pairs{{"x", Tensor(type, shape)}, {"y", Tensor(type, shape)}};
  for (int64_t i = 0; i < shape[0] * shape[1]; ++i) {
    std::memcpy(pairs.at("x").data() + i * sizeof(T), &firsts[i / seconds.size() % firsts.size()], sizeof(T));
    std::memcpy(pairs.at("y").data() + i * sizeof(T), &seconds[i % seconds.size()], sizeof(T));
  }
  return pairs;
}

std::vector<float> withBothSigns(std::vector<float> values) {
  for (size_t i = 0, count = values.size(); i < count; ++i)
    values.push_back(-values[i]);
  return values;
}

const std::vector<float> edgeFloats = withBothSigns({0, 1e-45F, 1e-38F, 1e-20F, 0.1F, 0.5F, 1, 1.5F, 2, 3,
                                                     7.25F, 100, 1e10F, 0x1p63F, 1e30F, largest, inf, nan});

/// In units of the last place of f32.
double errorOf(double value, double exact) {
  if (value == static_cast<float>(exact) || (std::isnan(value) && std::isnan(exact)))
    return 0;
  const double unit = std::ldexp(1, std::max(std::ilogb(exact), -126) - 23);
  return std::isfinite(value) && std::isfinite(exact) ? std::abs(value - exact) / unit : inf;
}

void expectWithin(double units, const std::vector<std::string>& expressions, const TensorMap& inputs,
                  const Tensor& result, const std::vector<double>& exact) {
  const int64_t width = result.shape()[1];
  for (int64_t row = 0; row < std::ssize(expressions); ++row) {
    const auto errorAt = [&](int64_t i) { return errorOf(result.get(i), exact[i]); };
    int64_t worst = row * width;
    for (int64_t i = worst; i < (row + 1) * width; ++i)
      worst = errorAt(i) > errorAt(worst) ? i : worst;
    EXPECT_LE(errorAt(worst), units) << fmt::format("{} gives {} and not {}, with a = {} and c = {}",
                                                    expressions[row], result.get(worst), exact[worst],
                                                    inputs.at("x").get(worst), inputs.at("y").get(worst));
  }
}

TEST_P(Expression, FunctionsAreAccurateOverAllFloats) {
  // Angles stop where neighbouring floats are thousands of turns apart.
  const std::vector<std::string> functions{"exp(a)",
                                           "exp2(a)",
                                           "log(a)",
                                           "log2(a)",
                                           "log1p(a)",
                                           "tanh(a)",
                                           "erf(a)",
                                           "atan(a)",
                                           "sigmoid(a)",
                                           "sqrt(a)",
                                           "rsqrt(a)",
                                           "sin(clamp(a, -2 ** 40, 2 ** 40))",
                                           "cos(clamp(a, -2 ** 40, 2 ** 40))",
                                           "a ** 3",
                                           "a ** -2",
                                           "a ** 0.5",
                                           "a ** 7.0",
                                           "2.0 ** a",
                                           "10.0 ** a"};
  std::vector<float> arguments = edgeFloats;
  for (int step = 0; step < 1100; ++step)
    for (const double magnitude : {std::exp2(step / 3.97 - 149), step / 499.0, step / 10.1})
      arguments.insert(arguments.end(), {static_cast<float>(magnitude), static_cast<float>(-magnitude)});
  const Graph graph = tableOf(functions, "f32", "f32");
  const TensorMap inputs = pairsOf(DType::F32, functions.size(), arguments, {0});
  expectWithin(8, functions, inputs, run(graph, inputs, forwardOnly).at("z"),
               runEagerUnrounded(graph, inputs, false).at("z"));
}

TEST_P(Expression, FloatOperatorsGiveEagersValuesAtTheEdges) {
  const std::vector<std::string> operators{
      "a + c",         "a - c",          "a * c",          "a / c",          "a // c",
      "a % c",         "min(a, c)",      "max(a, c)",      "abs(a)",         "floor(a)",
      "ceil(a)",       "clamp(a, c, 2)", "clamp(1, a, c)", "float(int(a))",  "float(a < c)",
      "float(a >= c)", "float(a == c)",  "float(a != c)",  "a and c",        "float(not a)",
      "a * c + 1",     "bf16(a / 3)",    "f16(a / 3)",     "f64(a) * c + 1", "with_gradient(a, c)"};
  const Graph graph = tableOf(operators, "f32", "f32");
  const TensorMap inputs = pairsOf(DType::F32, operators.size(), edgeFloats, edgeFloats);
  expectWithin(0, operators, inputs, run(graph, inputs, forwardOnly).at("z"),
               valuesOf(runEager(graph, inputs, false).at("z")));
}

TEST_P(Expression, F64IsAccurateOverAllItsRange) {
  // Each with its bound, in units of the last place. Angles and quotients stop at their stated limits.
  const std::vector<std::pair<std::string, double>> bounds{{"a + c * 0.1", 0},
                                                           {"a / c", 0},
                                                           {"a // c", 0},
                                                           {"clamp(a, -1e50, 1e50) % c", 0},
                                                           {"min(a, c)", 0},
                                                           {"max(a, c)", 0},
                                                           {"sqrt(a)", 1},
                                                           {"ceil(a)", 0},
                                                           {"int(a)", 0},
                                                           {"float(a)", 0},
                                                           {"a < c", 0},
                                                           {"exp(a)", 4},
                                                           {"exp2(a)", 4},
                                                           {"log(a)", 4},
                                                           {"log2(a)", 4},
                                                           {"log1p(a)", 8},
                                                           {"tanh(a)", 8},
                                                           {"erf(a)", 32},
                                                           {"atan(a)", 4},
                                                           {"sigmoid(max(a, -700))", 4},
                                                           {"rsqrt(a)", 2},
                                                           {"sin(clamp(a, -1e12, 1e12))", 4},
                                                           {"cos(clamp(a, -1e12, 1e12))", 4},
                                                           {"a ** 3", 2},
                                                           {"a ** c", 2048}};
  const auto texts = bounds | std::views::keys;
  std::vector<double> arguments{0, inf, -inf, nan, 1, -1, 5e-324, 1.7e308, 709.7, -745};
  for (int step = 0; step < 100; ++step)
    for (const double magnitude : {std::exp2(step * 20.97 - 1070), step / 49.3, step / 1.1})
      arguments.insert(arguments.end(), {magnitude, -magnitude});
  const Graph graph = tableOf({texts.begin(), texts.end()}, "f64", "f64");
  const TensorMap inputs = pairsOf(DType::F64, bounds.size(), arguments, {0.7, -3});
  const Tensor result = run(graph, inputs, forwardOnly).at("z");
  const std::vector<double> exact = valuesOf(runEager(graph, inputs, false).at("z"));
  for (int64_t i = 0; i < std::ssize(exact); ++i) {
    if (result.get(i) == exact[i] || (std::isnan(result.get(i)) && std::isnan(exact[i])))
      continue;
    const auto& [text, units] = bounds[i / result.shape()[1]];
    ASSERT_LE(std::abs(result.get(i) - exact[i]) / std::ldexp(1, std::max(std::ilogb(exact[i]), -1022) - 52),
              units)
        << fmt::format("{} gives {} and not {}, with a = {}", text, result.get(i), exact[i],
                       inputs.at("x").get(i));
  }
}

TEST_P(Expression, GradientsPassThroughF64Tensors) {
  const Graph graph =
      graphOf("x f64 N; w f32 N",
              mapOf("y", "N", "x[i0] * x[i0 // 2]", "f64") + mapOf("z", "N", "y[i0] * w[i0]"), R"("y", "z")");
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph, {{"N", 70}}), withGradients));
}

TEST_P(Expression, PowersAreAccurateAtTheEdges) {
  const Graph graph = tableOf({"a ** c"}, "f32", "f32");
  const TensorMap inputs = pairsOf(DType::F32, 1, edgeFloats, edgeFloats);
  // The exponent multiplies the logarithm's rounding error.
  expectWithin(64, {"a ** c"}, inputs, run(graph, inputs, forwardOnly).at("z"),
               runEagerUnrounded(graph, inputs, false).at("z"));
}

const std::vector<std::string> integerOperators{"a + c",
                                                "a - c",
                                                "a * c",
                                                "a // c",
                                                "a % c",
                                                "a ** c",
                                                "a << c",
                                                "a >> c",
                                                "a & c",
                                                "a | c",
                                                "a ^ ~c",
                                                "-a",
                                                "abs(a)",
                                                "a // 8",
                                                "a % 8",
                                                "a // -7",
                                                "a % 7",
                                                "a % -7",
                                                "a ** 3",
                                                "min(a, c)",
                                                "max(a, c)",
                                                "a or c",
                                                "clamp(a, c, 5)",
                                                "(a < c) - (a >= 3)",
                                                "int(a / 2)",
                                                "y[i0, a] + 1",
                                                "(a & 255) << (c & 31)",
                                                "(a % 1000) * (c % 1000) // (c % 5 - 2)"};

TEST_P(Expression, IntegerOperatorsGiveEagersBits) {
  const std::vector<int64_t> edges{0,
                                   1,
                                   -1,
                                   2,
                                   -2,
                                   3,
                                   -7,
                                   31,
                                   32,
                                   63,
                                   64,
                                   -64,
                                   1000003,
                                   INT32_MAX,
                                   INT32_MIN,
                                   int64_t{1} << 32,
                                   (int64_t{1} << 53) + 1,
                                   INT64_MAX,
                                   INT64_MIN};
  const Graph graph = tableOf(integerOperators, "i64", "i64");
  const TensorMap inputs = pairsOf(DType::I64, integerOperators.size(), edges, edges);
  EXPECT_TRUE(sameBits(runEager(graph, inputs, false), run(graph, inputs, forwardOnly)));
}

TEST_P(Expression, IntegersStayWideWhereRangeAnalysisStartsFrom32Bits) {
  const std::vector<int32_t> edges{0, 1, -1, 2, -3, 31, 32, 65536, -65536, INT32_MAX, INT32_MIN};
  const Graph graph = tableOf(integerOperators, "i32", "i64");
  const TensorMap inputs = pairsOf(DType::I32, integerOperators.size(), edges, edges);
  EXPECT_TRUE(sameBits(runEager(graph, inputs, false), run(graph, inputs, forwardOnly)));
}

TEST_P(Expression, ResultsRoundToEveryType) {
  std::string nodes;
  for (const std::string type : {"bf16", "f16", "i32", "bool"})
    nodes += mapOf("as_" + type, "N",
                   type == "bool"  ? "x[i0] > 1"
                   : type == "i32" ? "int(x[i0])"
                                   : "x[i0]",
                   type);
  const Graph graph = graphOf("x f32 N", nodes, R"("as_bf16", "as_f16", "as_i32", "as_bool")");
  std::vector<double> values{1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 1 + 0x3p-11,
                             65519,      65520,      0x1p-25,     0x3p-25};
  values.insert(values.end(), edgeFloats.begin(), edgeFloats.end());
  const TensorMap inputs{{"x", tensorOf(DType::F32, {std::ssize(values)}, values)}};
  EXPECT_TRUE(sameBits(runEager(graph, inputs, false), run(graph, inputs, forwardOnly)));
}

TEST_P(Expression, GradientsMatchEager) {
  const std::vector<std::string> expressions{"-a * c + a - c",
                                             "a / c",
                                             "abs(a) ** c",
                                             "a ** 2",
                                             "a % c",
                                             "a // c + floor(a) + ceil(c) + int(a)",
                                             "min(a, c)",
                                             "max(a, c)",
                                             "clamp(a, c, 2)",
                                             "exp(a) + exp2(c)",
                                             "log(abs(a)) + log2(abs(c))",
                                             "log1p(abs(a))",
                                             "tanh(a / 4) + sigmoid(c / 4)",
                                             "erf(a / 4)",
                                             "sqrt(abs(a)) + rsqrt(abs(c))",
                                             "sin(a) + cos(c)",
                                             "atan(a)",
                                             "bf16(a) * f16(c)",
                                             "exp(f64(a) * c)",
                                             "a * detach(a * c)",
                                             "with_gradient(floor(a), a * c)",
                                             "sqrt(a) if a > 0 else c"};
  const std::vector<float> points = withBothSigns({0.25F, 0.75F, 1.25F, 2, 3.5F});
  const Graph graph = tableOf(expressions, "f32", "f32");
  const TensorMap inputs = inputsFor(graph, {}, pairsOf(DType::F32, expressions.size(), points, points));
  const TensorMap results = run(graph, inputs, withGradients);
  for (const auto& [name, exact] : runEagerUnrounded(graph, inputs, true))
    if (name != "z")
      expectWithin(16, expressions, inputs, results.at(name), exact);
}

// An index is the low word of a 64-bit remainder, whose sign LLVM 21 miscounts.
TEST_P(Expression, AShiftedIndexKeepsItsSign) {
  const Graph graph =
      graphOf("x f32 N,257,L", mapOf("z", "N,257,L", "x[i0, i1, i2] + max(i1 - 160, 0)", "f32"), R"("z")");
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph, {{"N", 2}, {"L", 3}}), forwardOnly));
}

} // namespace
} // namespace samebits
