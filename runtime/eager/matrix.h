#pragma once

#include <cstdint>
#include <vector>

namespace samebits::eager {

/// Rows are padded to a multiple of this, and sums across a row keep this many partial sums.
inline constexpr int vectorWidth = 16;

inline int padded(int count) {
  return (count + vectorWidth - 1) / vectorWidth * vectorWidth;
}

/// The left side of a product.
template <typename Real> struct Factor {
  const Real* data = nullptr;
  int64_t rowStride = 0;
  int64_t columnStride = 1;

  Factor transposed() const { return {data, columnStride, rowStride}; }
};

/// The right side of a product, or its result: padded rows.
template <typename Real> struct Rows {
  Real* data = nullptr;
  int64_t stride = 0;

  Real* operator[](int64_t row) const { return data + row * stride; }
  Factor<Real> factor() const { return {data, stride, 1}; }
};

/// Zeroed scratch space for a tile.
template <typename Real> class Matrix {
public:
  /// An odd number of vectors in a row spreads a column over the cache's sets.
  Matrix(int rows, int columns) : stride(padded(columns) | vectorWidth), values(rows * stride) {}

  Real* operator[](int64_t row) { return values.data() + row * stride; }
  Rows<Real> from(int64_t row) { return {(*this)[row], stride}; }

private:
  int64_t stride;
  std::vector<Real> values;
};

struct ProductShape {
  int rows = 0;
  int columns = 0;
  int depth = 0;
};

/// result = left * right. Each element is one chain of fused multiply-adds, in the order of depth.
template <typename Real>
void multiply(Factor<Real> left, Rows<Real> right, Rows<Real> result, ProductShape shape);

/// Adds the same product, once it is summed, to `result`.
template <typename Real>
void addProduct(Factor<Real> left, Rows<Real> right, Rows<Real> result, ProductShape shape);

/// Like addProduct, but a weight of zero adds nothing, even against an infinity or a NaN.
template <typename Real>
void addWeighted(Factor<Real> weights, Rows<Real> right, Rows<Real> result, ProductShape shape);

} // namespace samebits::eager
