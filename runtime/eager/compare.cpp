#include "runtime/eager/compare.h"

#include "runtime/binding.h"
#include "runtime/eager/workers.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace samebits::inline runtime {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The spacing at 1 of the graph's coarsest float type.
double coarsestEpsilon(const Graph& graph) {
  double epsilon = 0x1p-23;
  for (const TensorDecl& tensor : graph.tensors)
    epsilon = std::max(epsilon, tensor.dtype == DType::BF16  ? 0x1p-7
                                : tensor.dtype == DType::F16 ? 0x1p-10
                                                             : 0);
  return epsilon;
}

/// The least magnitude that rounds to infinity.
double overflowThreshold(DType type) {
  if (type == DType::F64)
    return infinity;
  return type == DType::F16 ? 0x1.ffep15 : type == DType::BF16 ? 0x1.ffp127 : 0x1.ffffffp127;
}

/// How far `value` is from `exact`. An infinity stands for all that rounds to it, and NaN only for NaN.
double errorOf(double value, double exact, DType type) {
  if (value == exact || (std::isnan(value) && std::isnan(exact)))
    return 0;
  if (std::isnan(value) || !std::isfinite(exact))
    return infinity;
  if (std::isinf(value))
    return std::max(overflowThreshold(type) - (value > 0 ? exact : -exact), 0.0);
  return std::abs(value - exact);
}

ExpectedResult expect(const std::string& name, std::vector<double> exact, const Tensor& plain,
                      bool isGradient, double epsilon) {
  ExpectedResult expected{name, plain.dtype(), plain.shape(), std::move(exact)};
  if (!isFloat(plain.dtype()))
    return expected;
  double largest = 0;
  for (int64_t i = 0; i < std::ssize(expected.exact); ++i) {
    if (std::abs(expected.exact[i]) < overflowThreshold(plain.dtype()))
      largest = std::max(largest, std::abs(expected.exact[i]));
    if (std::isfinite(plain.get(i)) && std::isfinite(expected.exact[i]))
      expected.plainError = std::max(expected.plainError, std::abs(plain.get(i) - expected.exact[i]));
  }
  // The largest error among a few sums, each of many terms, says little about the next run's.
  const bool isNoisy = isGradient && expected.exact.size() < 16;
  const double floor = epsilon * (isNoisy ? 8 * largest + 32 : largest / 2) + 2e-5;
  expected.bound = (isGradient ? 5 : 2) * expected.plainError + floor;
  return expected;
}

/// As in "0-63, 128 of 300".
std::string describeRuns(const std::vector<bool>& marked) {
  constexpr int mostRuns = 4;
  std::string text;
  int runs = 0;
  for (auto start = std::ranges::find(marked, true); start != marked.end();) {
    const auto stop = std::find(start, marked.end(), false);
    if (++runs > mostRuns)
      return fmt::format("{}, ... ({} of {})", text, std::ranges::count(marked, true), marked.size());
    text += fmt::format("{}{}", text.empty() ? "" : ", ", start - marked.begin());
    if (stop - start > 1)
      text += fmt::format("-{}", stop - marked.begin() - 1);
    start = std::find(stop, marked.end(), true);
  }
  return fmt::format("{} of {}", text, marked.size());
}

std::string describeClusters(const std::vector<std::vector<bool>>& axes) {
  std::string text;
  for (size_t axis = 0; axis < axes.size(); ++axis)
    if (std::ranges::count(axes[axis], false) > 0)
      text += fmt::format("{}axis {}: {}", text.empty() ? "" : "; ", axis, describeRuns(axes[axis]));
  return text.empty() ? "all along every axis" : text;
}

} // namespace

std::vector<ExpectedResult> computeReference(const Graph& graph, const TensorMap& inputs, bool grad,
                                             const EagerOptions& options) {
  const eager::Workers whole{options.threads, options.progress};
  UnroundedResults exact = runEagerUnrounded(
      graph, inputs, grad,
      {Precision::F64, options.threads, whole.part(0, 0.7).progress, options.warn, options.countKeys});
  const TensorMap plain =
      runEager(graph, inputs, grad, {Precision::Plain, options.threads, whole.part(0.7, 1).progress});
  std::vector<ExpectedResult> reference;
  const auto add = [&](const std::string& name, bool isGradient) {
    reference.push_back(
        expect(name, std::move(exact.at(name)), plain.at(name), isGradient, coarsestEpsilon(graph)));
  };
  for (const TensorId id : graph.outputs)
    add(graph.tensors[id].name, false);
  for (const TensorDecl& tensor : graph.tensors)
    if (grad && tensor.wantsGrad)
      add(gradientName(tensor), true);
  return reference;
}

Comparison compareResult(const ExpectedResult& expected, const Tensor& result) {
  if (result.dtype() != expected.dtype || result.shape() != expected.shape)
    fail(ErrorKind::Internal, "the result '{}' is {} {}, not {} {}", expected.name, nameOf(result.dtype()),
         describeShape(result.shape()), nameOf(expected.dtype), describeShape(expected.shape));
  Comparison comparison{.name = expected.name,
                        .bound = expected.bound,
                        .plainError = expected.plainError,
                        .elementCount = result.elementCount()};
  if (comparison.elementCount == 0)
    return comparison;
  std::vector<std::vector<bool>> wrongAlong(expected.shape.begin(), expected.shape.end());
  int64_t worst = 0;
  for (int64_t i = 0; i < comparison.elementCount; ++i) {
    const double error = errorOf(result.get(i), expected.exact[i], expected.dtype);
    if (error > comparison.error) {
      comparison.error = error;
      worst = i;
    }
    if (error <= expected.bound)
      continue;
    ++comparison.wrongCount;
    const std::vector<int64_t> index = unravel(i, expected.shape);
    for (size_t axis = 0; axis < index.size(); ++axis)
      wrongAlong[axis][index[axis]] = true;
  }
  comparison.passed = comparison.wrongCount == 0;
  comparison.worstIndex = unravel(worst, expected.shape);
  comparison.worstValue = result.get(worst);
  comparison.worstExpected = expected.exact[worst];
  if (!comparison.passed)
    comparison.clusters = describeClusters(wrongAlong);
  return comparison;
}

std::vector<Comparison> compareResults(const std::vector<ExpectedResult>& reference,
                                       const TensorMap& results) {
  std::vector<Comparison> comparisons;
  for (const ExpectedResult& expected : reference) {
    const auto found = results.find(expected.name);
    if (found == results.end())
      fail(ErrorKind::Internal, "the result '{}' is missing", expected.name);
    comparisons.push_back(compareResult(expected, found->second));
  }
  return comparisons;
}

std::string describe(const Comparison& comparison) {
  if (comparison.passed)
    return fmt::format("{}: error {:.3g} within {:.3g}", comparison.name, comparison.error, comparison.bound);
  return fmt::format(
      "{}: error {:.3g} over {:.3g}; worst at {}: {:.7g}, expected {:.7g}; {} of {} elements are wrong ({})",
      comparison.name, comparison.error, comparison.bound, describeShape(comparison.worstIndex),
      comparison.worstValue, comparison.worstExpected, comparison.wrongCount, comparison.elementCount,
      comparison.clusters);
}

} // namespace samebits::inline runtime
