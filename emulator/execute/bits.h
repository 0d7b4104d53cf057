// Bit operations that the scalar and the vector ALU share.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

namespace samebits::emulator {

template <typename T> constexpr uint32_t widthOf = 8 * sizeof(T);

/// `count` bits from bit `first` on, extended as T's sign says.
template <typename T> T extractField(T value, uint32_t first, uint32_t count) {
  if (count == 0)
    return 0;
  const uint32_t unused = count < widthOf<T> ? widthOf<T> - count : 0;
  return static_cast<T>(static_cast<std::make_unsigned_t<T>>(value >> first) << unused) >> unused;
}

template <typename T> T fieldMask(uint32_t count, uint32_t first) {
  return ((T{1} << (count % widthOf<T>)) - 1) << (first % widthOf<T>);
}

/// These three give -1 where there is no such bit.
template <typename T> uint32_t lowestOne(T value) {
  return value == 0 ? ~0U : std::countr_zero(value);
}
template <typename T> uint32_t zerosAboveHighestOne(T value) {
  return value == 0 ? ~0U : std::countl_zero(value);
}
template <typename T> uint32_t leadingSignBits(T value) {
  return zerosAboveHighestOne(static_cast<std::make_unsigned_t<T>>(value < 0 ? ~value : value));
}

template <typename T> T reverseBits(T value) {
  T reversed = 0;
  for (uint32_t bit = 0; bit < widthOf<T>; ++bit)
    reversed |= ((value >> bit) & 1) << (widthOf<T> - 1 - bit);
  return reversed;
}

inline uint32_t multiplyHigh(uint32_t a, uint32_t b) {
  return (uint64_t{a} * b) >> 32;
}
inline uint32_t multiplyHighSigned(int32_t a, int32_t b) {
  return (int64_t{a} * b) >> 32;
}

} // namespace samebits::emulator
