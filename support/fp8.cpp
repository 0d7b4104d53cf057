#include "support/fp8.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace samebits {
namespace {

using Table = std::array<float, 256>;

Table tableOf(DType type) {
  const bool isFnuz = type == DType::E4M3Fnuz || type == DType::E5M2Fnuz;
  const int mantissaBits = type == DType::E4M3 || type == DType::E4M3Fnuz ? 3 : 2;
  const int bias = (1 << (6 - mantissaBits)) - (isFnuz ? 0 : 1);
  Table table;
  for (int bits = 0; bits < 128; ++bits) {
    const int exponent = bits >> mantissaBits;
    const int mantissa = (bits & ((1 << mantissaBits) - 1)) | (exponent > 0 ? 1 << mantissaBits : 0);
    table[bits] = std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - bias - mantissaBits);
    if (type == DType::E5M2 && exponent == 31)
      table[bits] = bits == 0x7c ? INFINITY : NAN;
    if (type == DType::E4M3 && bits == 0x7f)
      table[bits] = NAN;
    table[bits + 128] = isFnuz && bits == 0 ? NAN : -table[bits];
  }
  return table;
}

const Table& valuesOf(DType type) {
  static const auto tables = [] {
    std::array<Table, allTypes.size()> byType{};
    for (const DType each : allTypes)
      if (isFp8(each))
        byType.at(static_cast<size_t>(each)) = tableOf(each);
    return byType;
  }();
  return tables.at(static_cast<size_t>(type));
}

} // namespace

float fp8ToFloat(DType type, uint8_t bits) {
  return valuesOf(type)[bits];
}

uint8_t floatToFp8(DType type, float value) {
  const Table& values = valuesOf(type);
  const bool isFnuz = std::isnan(values[128]);
  if (std::isnan(value))
    return isFnuz ? 0x80 : 0x7f;
  const float magnitude = std::abs(value);
  const auto* const end = std::partition_point(values.data(), values.data() + 128,
                                               [](float each) { return std::isfinite(each); });
  auto bits = std::lower_bound(values.data(), end - 1, magnitude) - values.data();
  if (const float middle = bits > 0 ? (values[bits - 1] + values[bits]) / 2 : -1;
      magnitude < middle || (magnitude == middle && bits % 2 == 1))
    --bits;
  return bits | (std::signbit(value) && !(isFnuz && bits == 0) ? 0x80 : 0);
}

} // namespace samebits
