#pragma once

#include "runtime/tensor.h"

namespace samebits::eager {

/// A run of elements in an Array.
struct Line {
  int64_t offset = 0;
  int64_t stride = 1;
  int64_t count = 0;
};

/// A strided tensor as the interpreter sees it: the caller's, or its own, which may hold doubles.
class Array {
public:
  Array() = default;
  explicit Array(TensorView view) : layout(std::move(view)) {}
  /// Contiguous and zeroed. With `wide`, a float type is held as doubles.
  Array(DType dtype, bool wide, const std::vector<int64_t>& shape, std::string_view name);

  /// False only if default-constructed.
  explicit operator bool() const { return layout.data || !layout.shape.empty(); }
  /// Not for an array of doubles.
  const TensorView& view() const { return layout; }
  DType dtype() const { return layout.dtype; }
  const std::vector<int64_t>& shape() const { return layout.shape; }
  const std::vector<int64_t>& strides() const { return layout.strides; }

  /// The array as rows along its last axis; rank 0 is one row of one element.
  int64_t rowLength() const { return layout.shape.empty() ? 1 : layout.shape.back(); }
  int64_t rowCount() const;
  Line row(int64_t index) const;
  Line row(int64_t index, int64_t first, int64_t count) const;

  /// `T` is float, double or int64_t. Floats round to nearest, and integers wrap.
  template <typename T> void read(const Line& line, T* values, int64_t valueStride = 1) const;
  template <typename T> void write(const Line& line, const T* values) const;
  template <typename T> void add(const Line& line, const T* values) const;
  /// An element for each offset that is `inside`, and 0 for the others.
  template <typename T> void gather(const int64_t* offsets, const bool* inside, int count, T* values) const;

  template <typename T> T at(int64_t offset) const {
    T value{};
    read({offset, 1, 1}, &value);
    return value;
  }

private:
  template <typename Visitor> void visit(Visitor visitor) const;

  TensorView layout;
  bool holdsDoubles = false;
  Tensor storage;
};

/// Between arrays of one shape, converting each element.
void copy(const Array& from, const Array& to);

/// To the nearest value of a float type.
float roundTo(DType type, float value);

} // namespace samebits::eager
