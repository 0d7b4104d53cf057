#include "runtime/eager/matrix.h"

#include "runtime/eager/simd.h"

#include <cmath>
#include <cstring>

namespace samebits::eager {
namespace {

/// `Height` rows of two vectors stay in registers.
template <typename Real, int Height>
SAMEBITS_KERNEL void multiplyPatch(Factor<Real> left, Rows<Real> right, Rows<Real> result, int depth,
                                   bool adds) {
  constexpr int lanes = 32 / sizeof(Real);
  using Vector [[gnu::vector_size(32)]] = Real;
  Vector sums[Height][2] = {};
  for (int k = 0; k < depth; ++k)
#pragma GCC unroll 6
    for (int row = 0; row < Height; ++row)
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        Vector b;
        std::memcpy(&b, right[k] + half * lanes, sizeof b);
        const Real a = left.data[row * left.rowStride + k * left.columnStride];
#if __has_builtin(__builtin_elementwise_fma)
        sums[row][half] = __builtin_elementwise_fma(a - Vector{}, b, sums[row][half]);
#else
        for (int lane = 0; lane < lanes; ++lane)
          sums[row][half][lane] = std::fma(a, b[lane], sums[row][half][lane]);
#endif
      }
#pragma GCC unroll 6
  for (int row = 0; row < Height; ++row)
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      Vector total = {};
      if (adds)
        std::memcpy(&total, result[row] + half * lanes, sizeof total);
      total += sums[row][half];
      std::memcpy(result[row] + half * lanes, &total, sizeof total);
    }
}

template <typename Real>
SAMEBITS_KERNEL void multiplyPatches(Factor<Real> left, Rows<Real> right, Rows<Real> result,
                                     ProductShape shape, bool adds) {
  for (int column = 0; column < shape.columns; column += 64 / sizeof(Real))
    for (int row = 0; row < shape.rows;) {
      const Factor<Real> a{left.data + row * left.rowStride, left.rowStride, left.columnStride};
      const Rows<Real> b{right.data + column, right.stride};
      const Rows<Real> c{result[row] + column, result.stride};
      if (shape.rows - row >= 6) {
        multiplyPatch<Real, 6>(a, b, c, shape.depth, adds);
        row += 6;
      } else if (shape.rows - row >= 2) {
        multiplyPatch<Real, 2>(a, b, c, shape.depth, adds);
        row += 2;
      } else {
        multiplyPatch<Real, 1>(a, b, c, shape.depth, adds);
        row += 1;
      }
    }
}

template <typename Real> SAMEBITS_KERNEL bool allFinite(Rows<Real> rows, int rowCount, int columnCount) {
  int others = 0;
  for (int row = 0; row < rowCount; ++row)
    for (int column = 0; column < columnCount; ++column)
      others += !std::isfinite(rows[row][column]);
  return others == 0;
}

} // namespace

template <typename Real>
void multiply(Factor<Real> left, Rows<Real> right, Rows<Real> result, ProductShape shape) {
  vectorised<multiplyPatches<Real>>(left, right, result, shape, false);
}

template <typename Real>
void addProduct(Factor<Real> left, Rows<Real> right, Rows<Real> result, ProductShape shape) {
  vectorised<multiplyPatches<Real>>(left, right, result, shape, true);
}

template <typename Real>
void addWeighted(Factor<Real> weights, Rows<Real> right, Rows<Real> result, ProductShape shape) {
  if (vectorised<allFinite<Real>>(right, shape.depth, shape.columns))
    return addProduct(weights, right, result, shape);
  for (int row = 0; row < shape.rows; ++row)
    for (int column = 0; column < shape.columns; ++column) {
      Real sum = 0;
      for (int k = 0; k < shape.depth; ++k)
        if (const Real weight = weights.data[row * weights.rowStride + k * weights.columnStride]; weight != 0)
          sum = std::fma(weight, right[k][column], sum);
      result[row][column] += sum;
    }
}

template void multiply(Factor<float>, Rows<float>, Rows<float>, ProductShape);
template void multiply(Factor<double>, Rows<double>, Rows<double>, ProductShape);
template void addProduct(Factor<float>, Rows<float>, Rows<float>, ProductShape);
template void addProduct(Factor<double>, Rows<double>, Rows<double>, ProductShape);
template void addWeighted(Factor<float>, Rows<float>, Rows<float>, ProductShape);
template void addWeighted(Factor<double>, Rows<double>, Rows<double>, ProductShape);

} // namespace samebits::eager
