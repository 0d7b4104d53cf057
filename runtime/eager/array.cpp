#include "runtime/eager/array.h"

#include "support/fp8.h"
#include "support/interrupt.h"

#include <algorithm>
#include <array>
#include <type_traits>

namespace samebits::eager {
namespace {

/// Elements as they lie in memory, which convert to and from numbers.
struct Bf16 {
  explicit Bf16(float value) : bits(floatToBf16(value)) {}
  operator float() const { return bf16ToFloat(bits); }
  uint16_t bits;
};

struct F16 {
  explicit F16(float value) : bits(floatToF16(value)) {}
  operator float() const { return f16ToFloat(bits); }
  uint16_t bits;
};

template <DType Type> struct Fp8 {
  explicit Fp8(float value) : bits(floatToFp8(Type, value)) {}
  operator float() const { return fp8ToFloat(Type, bits); }
  uint8_t bits;
};

struct Flag {
  explicit Flag(bool value) : bits(value) {}
  operator bool() const { return bits != 0; }
  uint8_t bits;
};

} // namespace

Array::Array(DType dtype, bool wide, const std::vector<int64_t>& shape, std::string_view name)
    : holdsDoubles(wide && isFloat(dtype)), storage(holdsDoubles ? DType::I64 : dtype, shape, name) {
  layout = storage.view();
  layout.dtype = dtype;
}

int64_t Array::rowCount() const {
  return rowLength() == 0 ? 0 : layout.elementCount() / rowLength();
}

Line Array::row(int64_t index) const {
  return row(index, 0, rowLength());
}

Line Array::row(int64_t index, int64_t first, int64_t count) const {
  const int64_t stride = strides().empty() ? 1 : strides().back();
  int64_t offset = first * stride;
  for (auto axis = std::ssize(shape()) - 2; axis >= 0; --axis) {
    offset += index % shape()[axis] * strides()[axis];
    index /= shape()[axis];
  }
  return {offset, stride, count};
}

template <typename Visitor> void Array::visit(Visitor visitor) const {
  if (holdsDoubles)
    return visitor(static_cast<double*>(layout.data));
  switch (layout.dtype) {
  case DType::BF16: return visitor(static_cast<Bf16*>(layout.data));
  case DType::F16: return visitor(static_cast<F16*>(layout.data));
  case DType::F32: return visitor(static_cast<float*>(layout.data));
  case DType::F64: return visitor(static_cast<double*>(layout.data));
  case DType::I32: return visitor(static_cast<int32_t*>(layout.data));
  case DType::I64: return visitor(static_cast<int64_t*>(layout.data));
  case DType::Bool: return visitor(static_cast<Flag*>(layout.data));
  case DType::E4M3: return visitor(static_cast<Fp8<DType::E4M3>*>(layout.data));
  case DType::E5M2: return visitor(static_cast<Fp8<DType::E5M2>*>(layout.data));
  case DType::E4M3Fnuz: return visitor(static_cast<Fp8<DType::E4M3Fnuz>*>(layout.data));
  case DType::E5M2Fnuz: return visitor(static_cast<Fp8<DType::E5M2Fnuz>*>(layout.data));
  }
}

template <typename T> void Array::read(const Line& line, T* values, int64_t valueStride) const {
  visit([=](const auto* data) {
    if (line.stride == 1 && valueStride == 1)
      for (int64_t i = 0; i < line.count; ++i)
        values[i] = static_cast<T>(data[line.offset + i]);
    else
      for (int64_t i = 0; i < line.count; ++i)
        values[i * valueStride] = static_cast<T>(data[line.offset + i * line.stride]);
  });
}

template <typename T> void Array::write(const Line& line, const T* values) const {
  visit([=]<typename Element>(Element* data) {
    for (int64_t i = 0; i < line.count; ++i)
      data[line.offset + i * line.stride] = static_cast<Element>(values[i]);
  });
}

template <typename T> void Array::add(const Line& line, const T* values) const {
  visit([=]<typename Element>(Element* data) {
    for (int64_t i = 0; i < line.count; ++i) {
      Element& element = data[line.offset + i * line.stride];
      element = static_cast<Element>(static_cast<T>(element) + values[i]);
    }
  });
}

template <typename T>
void Array::gather(const int64_t* offsets, const bool* inside, int count, T* values) const {
  visit([=](const auto* data) {
    for (int i = 0; i < count; ++i)
      values[i] = inside[i] ? static_cast<T>(data[offsets[i]]) : T{0};
  });
}

template void Array::read(const Line&, float*, int64_t) const;
template void Array::read(const Line&, double*, int64_t) const;
template void Array::read(const Line&, int64_t*, int64_t) const;
template void Array::write(const Line&, const float*) const;
template void Array::write(const Line&, const double*) const;
template void Array::write(const Line&, const int64_t*) const;
template void Array::add(const Line&, const float*) const;
template void Array::add(const Line&, const double*) const;
template void Array::gather(const int64_t*, const bool*, int, double*) const;
template void Array::gather(const int64_t*, const bool*, int, int64_t*) const;

void copy(const Array& from, const Array& to) {
  const auto copyAs = [&](auto buffer) {
    for (int64_t row = 0, rows = from.rowCount(); row < rows; ++row)
      for (int64_t first = 0; first < from.rowLength(); first += std::ssize(buffer)) {
        checkInterrupt();
        const int64_t count = std::min<int64_t>(std::ssize(buffer), from.rowLength() - first);
        from.read(from.row(row, first, count), buffer.data());
        to.write(to.row(row, first, count), buffer.data());
      }
  };
  if (isFloat(from.dtype()))
    copyAs(std::array<double, 256>{});
  else
    copyAs(std::array<int64_t, 256>{});
}

float roundTo(DType type, float value) {
  if (type == DType::BF16)
    return Bf16(value);
  return type == DType::F16 ? static_cast<float>(F16(value)) : value;
}

} // namespace samebits::eager
