#include "runtime/eager/matrix.h"
#include "runtime/eager/nodes.h"

#include <algorithm>

namespace samebits::eager {
namespace {

constexpr int tile = 128;

/// An array's rows as a matrix, or the transpose of that.
struct Operand {
  const Array& array;
  bool isTransposed = false;

  template <typename Real>
  void load(int64_t row, int rows, int64_t column, int columns, Rows<Real> target) const {
    if (isTransposed)
      for (int i = 0; i < columns; ++i)
        array.read(array.row(column + i, row, rows), target.data + i, target.stride);
    else
      for (int i = 0; i < rows; ++i)
        array.read(array.row(row + i, column, columns), target[i]);
  }
};

/// result (+)= left * right + bias, where the depth is summed in tiles, and the tiles in order.
struct Product {
  Operand left;
  Operand right;
  int64_t depth = 0;
  const Array& result;
  bool adds = false;
  const Array* bias = nullptr;

  template <typename Real> void computeTile(int64_t row, int64_t column) const {
    const auto within = [](int64_t count) { return static_cast<int>(std::min<int64_t>(tile, count)); };
    ProductShape shape{within(result.rowCount() - row), within(result.rowLength() - column), within(depth)};
    Matrix<Real> a(shape.rows, shape.depth);
    Matrix<Real> b(shape.depth, shape.columns);
    Matrix<Real> sums(shape.rows, shape.columns);
    for (int64_t k = 0; k < depth; k += tile) {
      shape.depth = within(depth - k);
      left.load(row, shape.rows, k, shape.depth, a.from(0));
      right.load(k, shape.depth, column, shape.columns, b.from(0));
      addProduct(a.from(0).factor(), b.from(0), sums.from(0), shape);
    }
    std::array<Real, tile> offsets{};
    if (bias)
      bias->read(bias->row(0, column, shape.columns), offsets.data());
    for (int i = 0; i < shape.rows; ++i) {
      std::transform(sums[i], sums[i] + shape.columns, offsets.begin(), sums[i], std::plus());
      const Line line = result.row(row + i, column, shape.columns);
      adds ? result.add(line, sums[i]) : result.write(line, sums[i]);
    }
  }

  void compute(const Frame& frame, const Workers& workers) const {
    const int64_t across = divideRoundingUp(result.rowLength(), tile);
    workers.run(divideRoundingUp(result.rowCount(), tile) * across, [&](int64_t task) {
      if (frame.isWide())
        computeTile<double>(task / across * tile, task % across * tile);
      else
        computeTile<float>(task / across * tile, task % across * tile);
    });
  }
};

void addColumnSums(const Array& matrix, const Array& result) {
  std::vector<double> sums(matrix.rowLength());
  std::vector<double> row(matrix.rowLength());
  for (int64_t i = 0, rows = matrix.rowCount(); i < rows; ++i) {
    matrix.read(matrix.row(i), row.data());
    std::ranges::transform(sums, row, sums.begin(), std::plus());
  }
  result.add(result.row(0), sums.data());
}

} // namespace

void linearForward(const LinearNode& node, const Frame& frame, const Workers& workers) {
  const Array& input = frame.values[node.input];
  const Array* bias = node.bias ? &frame.values[*node.bias] : nullptr;
  Product{{input}, {frame.values[node.weight], true}, input.rowLength(), frame.values[node.out], false, bias}
      .compute(frame, workers);
}

void linearBackward(const LinearNode& node, const Frame& frame, const Workers& workers) {
  const Array& gradient = frame.gradients[node.out];
  if (const Array& result = frame.gradients[node.input])
    Product{{gradient}, {frame.values[node.weight]}, gradient.rowLength(), result, true}.compute(
        frame, workers.part(0, 0.5));
  if (const Array& result = frame.gradients[node.weight])
    Product{{gradient, true}, {frame.values[node.input]}, gradient.rowCount(), result, true}.compute(
        frame, workers.part(0.5, 1));
  if (node.bias && frame.gradients[*node.bias])
    addColumnSums(gradient, frame.gradients[*node.bias]);
}

} // namespace samebits::eager
