#include "runtime/eager/evaluator.h"
#include "runtime/eager/nodes.h"
#include "support/interrupt.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace samebits::eager {
namespace {

/// The terms of each element of a reduction's result.
class Terms {
public:
  Terms(const ReduceNode& node, const Frame& frame)
      : node(node), frame(frame), result(frame.values[node.out]),
        length(node.length.isLiteral() ? node.length.literal : frame.sizes[node.length.size]),
        perTask(divideRoundingUp(termsPerTask, std::max<int64_t>(length, laneCount))) {}

  int64_t taskCount() const { return divideRoundingUp(elementCount(), perTask); }

  /// Calls `use` with the number of each element of the task, and an evaluator that has its indices.
  template <typename Use> void forEachElement(int64_t task, Use use) const {
    Evaluator evaluator(node.expr, frame, rank());
    for (int64_t element = task * perTask; element < std::min(elementCount(), (task + 1) * perTask);
         ++element) {
      int64_t rest = element;
      for (int axis = rank(); axis-- > 0; rest /= result.shape()[axis])
        evaluator.set(axis, rest % result.shape()[axis]);
      use(element, evaluator);
    }
  }

  /// Calls `use` with the terms, some at a time.
  template <typename Use> void evaluate(Evaluator& evaluator, Use use) const {
    for (int64_t first = 0; first < length; first += laneCount) {
      checkInterrupt();
      const int count = static_cast<int>(std::min<int64_t>(laneCount, length - first));
      evaluator.set(rank(), first);
      use(std::span<const double>(evaluator.evaluate(count).reals, count));
    }
  }

  /// Each lane has a part of its own, so that a long sum loses few digits.
  double reduce(Evaluator& evaluator) const {
    const bool isSum = node.kind == ReduceNode::Kind::Sum;
    const auto combine = [&](double a, double b) {
      if (!isSum)
        return b > a || std::isnan(b) ? b : a;
      return frame.isWide() ? a + b : static_cast<float>(a + b);
    };
    std::array<double, laneCount> parts{};
    parts.fill(isSum ? 0 : -INFINITY);
    evaluate(evaluator, [&](std::span<const double> terms) {
      std::ranges::transform(parts, terms, parts.begin(), combine);
      evaluator.reportFaults(nullptr);
    });
    return std::accumulate(parts.begin() + 1, parts.end(), parts[0], combine);
  }

  static Line placeOf(const Array& array, int64_t element) {
    return array.row(element / array.rowLength(), element % array.rowLength(), 1);
  }

private:
  static constexpr int64_t termsPerTask = 1 << 14;

  int rank() const { return static_cast<int>(result.shape().size()); }
  int64_t elementCount() const { return result.rowCount() * result.rowLength(); }

  const ReduceNode& node;
  const Frame& frame;
  const Array& result;
  int64_t length;
  int64_t perTask;
};

} // namespace

void reduceForward(const ReduceNode& node, const Frame& frame, const Workers& workers) {
  const Terms terms(node, frame);
  const Array& result = frame.values[node.out];
  workers.run(terms.taskCount(), [&](int64_t task) {
    terms.forEachElement(task, [&](int64_t element, Evaluator& evaluator) {
      const double total = terms.reduce(evaluator);
      result.write(Terms::placeOf(result, element), &total);
    });
  });
}

void reduceBackward(const ReduceNode& node, const Frame& frame, const Workers& workers) {
  const Terms terms(node, frame);
  const Array& gradients = frame.gradients[node.out];
  workers.runAndCommit(terms.taskCount(), [&](int64_t task) {
    const auto sums = std::make_shared<ScatteredSums>();
    terms.forEachElement(task, [&](int64_t element, Evaluator& evaluator) {
      double gradient = 0;
      gradients.read(Terms::placeOf(gradients, element), &gradient);
      std::optional<double> maximum;
      if (node.kind == ReduceNode::Kind::Max) {
        maximum = terms.reduce(evaluator);
        int64_t ties = 0;
        terms.evaluate(evaluator, [&](auto some) { ties += std::ranges::count(some, *maximum); });
        gradient /= static_cast<double>(ties);
      }
      terms.evaluate(evaluator, [&](auto some) {
        std::array<double, laneCount> seeds{};
        std::ranges::transform(some, seeds.begin(),
                               [&](double term) { return !maximum || term == *maximum ? gradient : 0; });
        evaluator.backpropagate(seeds.data(), sums.get());
      });
    });
    return [sums, &frame] { sums->addTo(frame); };
  });
}

} // namespace samebits::eager
