#include "runtime/tensor.h"

#include "support/error.h"
#include "support/fp8.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <limits>
#include <unistd.h>

namespace samebits::inline runtime {
namespace {

template <typename T> T& element(std::byte* data, int64_t index) {
  return reinterpret_cast<T*>(data)[index];
}

template <typename T> T saturate(double value) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(value))
    return 0;
  if (value >= -static_cast<double>(Limits::min()))
    return Limits::max();
  return static_cast<T>(std::max(value, static_cast<double>(Limits::min())));
}

/// In bytes: the machine's, or the limit of the container if that is less.
double machineMemory() {
  static const double memory = [] {
    const double physical =
        static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
    double limit = 0;
    std::ifstream file("/sys/fs/cgroup/memory.max");
    file.imbue(std::locale::classic());
    return file >> limit ? std::min(physical, limit) : physical;
  }();
  return memory;
}

void copyAxis(const TensorView& from, const TensorView& to, size_t axis, const std::byte* source,
              std::byte* target) {
  const int64_t bytes = bytesOf(from.dtype);
  if (axis == from.shape.size())
    std::memcpy(target, source, bytes);
  else if (axis + 1 == from.shape.size() && from.strides[axis] == 1 && to.strides[axis] == 1)
    std::memcpy(target, source, bytes * from.shape[axis]);
  else
    for (int64_t i = 0; i < from.shape[axis]; ++i)
      copyAxis(from, to, axis + 1, source + i * from.strides[axis] * bytes,
               target + i * to.strides[axis] * bytes);
}

} // namespace

int64_t TensorView::elementCount() const {
  uint64_t count = 1; // Unsigned, as huge extents may come before a zero.
  for (const int64_t extent : shape)
    count *= extent;
  return static_cast<int64_t>(count);
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, std::string_view name) {
  const int64_t bytes = bytesThatFit(shape, bytesOf(dtype), name);
  storage.reset(static_cast<std::byte*>(std::calloc(std::max<int64_t>(bytes, 1), 1)),
                [](std::byte* memory) { std::free(memory); });
  if (!storage)
    fail(ErrorKind::Unavailable, "out of memory for {}, which takes {} bytes", name, bytes);
  whole = {.data = storage.get(), .dtype = dtype, .strides = contiguousStrides(shape)};
  whole.shape = std::move(shape);
}

double Tensor::get(int64_t index) const {
  switch (dtype()) {
  case DType::BF16: return bf16ToFloat(element<uint16_t>(data(), index));
  case DType::F16: return f16ToFloat(element<uint16_t>(data(), index));
  case DType::F32: return element<float>(data(), index);
  case DType::F64: return element<double>(data(), index);
  case DType::I32: return element<int32_t>(data(), index);
  case DType::I64: return static_cast<double>(element<int64_t>(data(), index));
  case DType::Bool: return element<uint8_t>(data(), index) != 0;
  default: return fp8ToFloat(dtype(), element<uint8_t>(data(), index));
  }
}

void Tensor::set(int64_t index, double value) {
  switch (dtype()) {
  case DType::BF16: element<uint16_t>(data(), index) = floatToBf16(static_cast<float>(value)); break;
  case DType::F16: element<uint16_t>(data(), index) = floatToF16(static_cast<float>(value)); break;
  case DType::F32: element<float>(data(), index) = static_cast<float>(value); break;
  case DType::F64: element<double>(data(), index) = value; break;
  case DType::I32: element<int32_t>(data(), index) = saturate<int32_t>(value); break;
  case DType::I64: element<int64_t>(data(), index) = saturate<int64_t>(value); break;
  case DType::Bool: element<uint8_t>(data(), index) = value != 0; break;
  default: element<uint8_t>(data(), index) = floatToFp8(dtype(), static_cast<float>(value));
  }
}

ViewMap viewsOf(const TensorMap& tensors) {
  ViewMap views;
  for (const auto& [name, tensor] : tensors)
    views.emplace(name, tensor.view());
  return views;
}

std::vector<int64_t> contiguousStrides(const std::vector<int64_t>& shape) {
  std::vector<int64_t> strides(shape.size());
  uint64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

std::string describeShape(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t extent : shape)
    text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + "]";
}

std::vector<int64_t> unravel(int64_t index, const std::vector<int64_t>& shape) {
  std::vector<int64_t> indices(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    indices[axis] = index % shape[axis];
    index /= shape[axis];
  }
  return indices;
}

int64_t bytesThatFit(const std::vector<int64_t>& shape, int bytesPerElement, std::string_view name) {
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; }))
    fail(ErrorKind::BadInput, "{} has a negative extent in its shape {}", name, describeShape(shape));
  if (std::ranges::count(shape, 0) > 0)
    return 0;
  double bytes = bytesPerElement;
  for (const int64_t extent : shape)
    bytes *= static_cast<double>(extent);
  if (bytes > machineMemory())
    requireMemory(bytes, fmt::format("{} with shape {}", name, describeShape(shape)));
  return static_cast<int64_t>(bytes);
}

void requireMemory(double bytes, std::string_view name) {
  if (bytes > machineMemory())
    fail(ErrorKind::BadInput, "{} would take {:.4g} GiB, and this machine has {:.4g} GiB of memory", name,
         bytes * 0x1p-30, machineMemory() * 0x1p-30);
}

void copyElements(const TensorView& from, const TensorView& to) {
  if (from.dtype != to.dtype || from.shape != to.shape)
    fail(ErrorKind::Internal, "a copy from {} {} to {} {}", nameOf(from.dtype), describeShape(from.shape),
         nameOf(to.dtype), describeShape(to.shape));
  if (from.elementCount() > 0)
    copyAxis(from, to, 0, static_cast<const std::byte*>(from.data), static_cast<std::byte*>(to.data));
}

} // namespace samebits::inline runtime
