#include "emulator/execute/mfma_rounding.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace samebits::emulator {
namespace {

constexpr int f32MinExponent = -126;

/// Denormals are not normalised first, and zero counts as the smallest f32.
int exponentOf(float value, int minExponent) {
  const int stored = static_cast<int>(std::bit_cast<uint32_t>(value) >> 23 & 0xff) - 127;
  return value == 0 ? f32MinExponent : std::max(stored, minExponent);
}

double powerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

/// Rounds toward minus infinity, to `fractionBits` bits below 2^exponent.
double alignDown(double value, int exponent, int fractionBits) {
  return std::floor(value * powerOfTwo(fractionBits - exponent)) * powerOfTwo(exponent - fractionBits);
}

} // namespace

// Every step below is exact in f64, apart from the roundings that it names.
float addGroupAsCdna3(std::span<const float, cdna3GroupSize> a, std::span<const float, cdna3GroupSize> b,
                      float accumulator, int minExponent) {
  double products[cdna3GroupSize];
  double special = 0;
  double overflow = 0;
  int largest = 2 * f32MinExponent;
  for (int i = 0; i < cdna3GroupSize; ++i) {
    products[i] = double{a[i]} * b[i];
    special += products[i];
    if (std::fabs(products[i]) >= 0x1p128)
      overflow += products[i] * INFINITY;
    largest = std::max(largest, exponentOf(a[i], minExponent) + exponentOf(b[i], minExponent));
  }
  if (!std::isfinite(special + accumulator))
    return static_cast<float>(special + accumulator);
  if (overflow != 0)
    return static_cast<float>(overflow);

  int64_t truncated = 0;
  for (const double product : products)
    truncated += static_cast<int64_t>(product * powerOfTwo(24 - largest));
  const double sum = static_cast<double>(truncated) * powerOfTwo(largest - 24);
  const int exponent = std::max(largest, exponentOf(accumulator, f32MinExponent));
  return static_cast<float>(alignDown(sum, exponent, 31) + alignDown(accumulator, exponent, 24));
}

} // namespace samebits::emulator
