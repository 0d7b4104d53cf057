#pragma once

#include "support/dtype.h"

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace samebits::inline runtime {

/// A strided tensor that somebody else owns, in host or device memory.
struct TensorView {
  void* data = nullptr;
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides; ///< In elements.

  int64_t elementCount() const;
};

/// A contiguous tensor in host memory. Copies share the storage.
class Tensor {
public:
  Tensor() = default;
  /// Zero-filled. Refuses, naming `name`, what cannot fit in memory.
  Tensor(DType dtype, std::vector<int64_t> shape, std::string_view name = "a tensor");

  const TensorView& view() const { return whole; }
  DType dtype() const { return whole.dtype; }
  const std::vector<int64_t>& shape() const { return whole.shape; }
  int64_t elementCount() const { return whole.elementCount(); }
  int64_t byteCount() const { return elementCount() * bytesOf(dtype()); }
  std::byte* data() const { return storage.get(); }

  /// Element `index` in row-major order, whatever the type.
  double get(int64_t index) const;
  void set(int64_t index, double value);

private:
  std::shared_ptr<std::byte> storage;
  TensorView whole;
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;
using ViewMap = std::map<std::string, TensorView, std::less<>>;

ViewMap viewsOf(const TensorMap& tensors);

std::vector<int64_t> contiguousStrides(const std::vector<int64_t>& shape);

/// As in `[2, 8, 300]`; also for the index of an element.
std::string describeShape(const std::vector<int64_t>& shape);

/// The index on each axis of element `index` in row-major order.
std::vector<int64_t> unravel(int64_t index, const std::vector<int64_t>& shape);

/// The bytes of a contiguous array. Refuses, naming `name`, what cannot fit in this machine's memory.
int64_t bytesThatFit(const std::vector<int64_t>& shape, int bytesPerElement, std::string_view name);
void requireMemory(double bytes, std::string_view name);

/// Copies between host views of one type and shape.
void copyElements(const TensorView& from, const TensorView& to);

} // namespace samebits::inline runtime
