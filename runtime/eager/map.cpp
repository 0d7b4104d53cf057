#include "runtime/eager/evaluator.h"
#include "runtime/eager/nodes.h"
#include "support/interrupt.h"

namespace samebits::eager {
namespace {

/// Cuts a tensor into pieces of a row, and the pieces into tasks.
class Pieces {
public:
  explicit Pieces(const Array& tensor)
      : tensor(tensor), perRow(divideRoundingUp(tensor.rowLength(), laneCount)),
        total(tensor.rowCount() * perRow) {}

  int64_t taskCount() const { return divideRoundingUp(total, perTask); }
  int laneAxis() const { return std::max(static_cast<int>(tensor.shape().size()) - 1, 0); }

  /// Evaluates each piece of the task, and calls `use` with its place in `tensor` and its values.
  template <typename Use> void evaluate(int64_t task, Evaluator& evaluator, Use use) const {
    for (int64_t piece = task * perTask; piece < std::min(total, (task + 1) * perTask); ++piece) {
      checkInterrupt();
      const int64_t first = piece % perRow * laneCount;
      const int count = static_cast<int>(std::min<int64_t>(laneCount, tensor.rowLength() - first));
      evaluator.set(laneAxis(), first);
      int64_t rest = piece / perRow;
      for (int axis = laneAxis(); axis-- > 0; rest /= tensor.shape()[axis])
        evaluator.set(axis, rest % tensor.shape()[axis]);
      use(tensor.row(piece / perRow, first, count), evaluator.evaluate(count));
    }
  }

private:
  static constexpr int64_t perTask = 256;

  const Array& tensor;
  int64_t perRow;
  int64_t total;
};

} // namespace

void mapForward(const Expr& expr, TensorId out, const Frame& frame, const Workers& workers) {
  const Array& result = frame.values[out];
  const Pieces pieces(result);
  workers.run(pieces.taskCount(), [&](int64_t task) {
    Evaluator evaluator(expr, frame, pieces.laneAxis());
    pieces.evaluate(task, evaluator, [&](const Line& line, Lanes values) {
      if (values.reals)
        result.write(line, values.reals);
      else
        result.write(line, values.integers);
      evaluator.reportFaults(nullptr);
    });
  });
}

void mapBackward(const MapNode& node, const Frame& frame, const Workers& workers) {
  const Array& gradient = frame.gradients[node.out];
  const Pieces pieces(gradient);
  workers.runAndCommit(pieces.taskCount(), [&](int64_t task) {
    Evaluator evaluator(node.expr, frame, pieces.laneAxis());
    const auto sums = std::make_shared<ScatteredSums>();
    pieces.evaluate(task, evaluator, [&](const Line& line, Lanes) {
      std::array<double, laneCount> seed{};
      gradient.read(line, seed.data());
      evaluator.backpropagate(seed.data(), sums.get());
    });
    return [sums, &frame] { sums->addTo(frame); };
  });
}

} // namespace samebits::eager
