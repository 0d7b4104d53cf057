#include "runtime/eager/matrix.h"
#include "runtime/eager/nodes.h"

#include <algorithm>
#include <numeric>

namespace samebits::eager {
namespace {

constexpr int tile = 128;
constexpr int partStep = 64;

struct RowRange {
  int64_t first = 0;
  int64_t count = 0;
};

/// Some of an array's rows as a matrix, or the transpose of that.
struct Operand {
  const Array& array;
  RowRange own;
  bool isTransposed = false;

  template <typename Real>
  void load(int64_t row, int rows, int64_t column, int columns, Rows<Real> target) const {
    if (isTransposed)
      for (int i = 0; i < columns; ++i)
        array.read(array.row(own.first + column + i, row, rows), target.data + i, target.stride);
    else
      for (int i = 0; i < rows; ++i)
        array.read(array.row(own.first + row + i, column, columns), target[i]);
  }
};

/// result (+)= left * right + bias, where the depth is summed in tiles, the tiles of a part in order,
/// and then the parts.
struct Product {
  Operand left;
  Operand right;
  int64_t depth = 0;
  const Array& result;
  RowRange own;
  bool adds = false;
  const Array* bias = nullptr;
  int parts = 1;

  template <typename Real> void computeTile(int64_t row, int64_t column) const {
    const auto within = [](int64_t count) { return static_cast<int>(std::min<int64_t>(tile, count)); };
    ProductShape shape{within(own.count - row), within(result.rowLength() - column), within(depth)};
    Matrix<Real> a(shape.rows, shape.depth);
    Matrix<Real> b(shape.depth, shape.columns);
    Matrix<Real> sums(shape.rows, shape.columns);
    const int64_t partLength = divideRoundingUp(depth, int64_t{parts} * partStep) * partStep;
    for (int64_t begin = 0; begin < depth; begin += partLength) {
      Matrix<Real> part(shape.rows, shape.columns);
      for (int64_t k = begin, end = std::min(begin + partLength, depth); k < end; k += tile) {
        shape.depth = within(end - k);
        left.load(row, shape.rows, k, shape.depth, a.from(0));
        right.load(k, shape.depth, column, shape.columns, b.from(0));
        addProduct(a.from(0).factor(), b.from(0), part.from(0), shape);
      }
      for (int i = 0; i < shape.rows; ++i)
        std::transform(sums[i], sums[i] + shape.columns, part[i], sums[i], std::plus());
    }
    std::array<Real, tile> offsets{};
    if (bias)
      bias->read(bias->row(0, column, shape.columns), offsets.data());
    for (int i = 0; i < shape.rows; ++i) {
      std::transform(sums[i], sums[i] + shape.columns, offsets.begin(), sums[i], std::plus());
      const Line line = result.row(own.first + row + i, column, shape.columns);
      adds ? result.add(line, sums[i]) : result.write(line, sums[i]);
    }
  }

  void compute(const Frame& frame, const Workers& workers) const {
    const int64_t across = divideRoundingUp(result.rowLength(), tile);
    workers.run(divideRoundingUp(own.count, tile) * across, [&](int64_t task) {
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

/// Rows of the input and the result, and those of the weight that they meet.
struct Group {
  RowRange rows;
  RowRange weight;
  Workers workers;
};

std::vector<Group> groupsOf(const LinearNode& node, const Frame& frame, const Workers& workers) {
  const auto& stacked = frame.values[node.weight].shape();
  const auto& dims = frame.values[node.input].shape();
  const int64_t rows = std::reduce(dims.begin(), dims.end() - 1, int64_t{1}, std::multiplies());
  const int64_t count = stacked.size() == 3 ? stacked[0] : 1;
  const int64_t height = stacked[stacked.size() - 2];
  std::vector<Group> groups;
  for (int64_t i = 0, first = 0; i < count && rows > 0; ++i) {
    const Array* ends = node.offsets ? &frame.values[*node.offsets] : nullptr;
    const int64_t end = ends ? ends->at<int64_t>(i * ends->strides()[0]) : first + rows / count;
    auto share = [&](int64_t row) { return static_cast<double>(row) / static_cast<double>(rows); };
    groups.push_back({{first, end - first}, {i * height, height}, workers.part(share(first), share(end))});
    first = end;
  }
  return groups;
}

} // namespace

void linearForward(const LinearNode& node, const Frame& frame, const Workers& workers) {
  const Array& input = frame.values[node.input];
  const Array& weight = frame.values[node.weight];
  const Array& out = frame.values[node.out];
  const Array* bias = node.bias ? &frame.values[*node.bias] : nullptr;
  int64_t done = 0;
  for (const auto& [rows, own, share] : groupsOf(node, frame, workers)) {
    Product{{input, rows}, {weight, own, true}, input.rowLength(), out, rows, false, bias, node.parts}
        .compute(frame, share);
    done += rows.count;
  }
  const std::vector<double> zeros(out.rowLength());
  for (; done < out.rowCount(); ++done)
    out.write(out.row(done), zeros.data());
}

void linearBackward(const LinearNode& node, const Frame& frame, const Workers& workers) {
  const Array& input = frame.values[node.input];
  const Array& exact = frame.gradients[node.out];
  // An operand of a product has the input's type, also where the result is f32.
  Array gradient = exact;
  if (frame.precision == Precision::Plain && frame.values[node.out].dtype() != input.dtype()) {
    gradient = Array(input.dtype(), false, exact.shape(), "a gradient");
    copy(exact, gradient);
  }
  for (const auto& [rows, own, share] : groupsOf(node, frame, workers)) {
    if (const Array& result = frame.gradients[node.input])
      Product{{gradient, rows}, {frame.values[node.weight], own}, own.count, result, rows, true}.compute(
          frame, share.part(0, 0.5));
    if (const Array& result = frame.gradients[node.weight])
      Product{{gradient, rows, true}, {input, rows}, rows.count, result, own, true}.compute(
          frame, share.part(0.5, 1));
  }
  if (node.bias && frame.gradients[*node.bias])
    addColumnSums(exact, frame.gradients[*node.bias]);
}

} // namespace samebits::eager
