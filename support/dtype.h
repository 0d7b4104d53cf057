#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

namespace samebits {

enum class DType : uint8_t { BF16, F16, F32, I32, I64, Bool, F64, E4M3, E5M2, E4M3Fnuz, E5M2Fnuz };

inline constexpr std::array allTypes{DType::BF16, DType::F16,      DType::F32,     DType::F64,
                                     DType::I32,  DType::I64,      DType::Bool,    DType::E4M3,
                                     DType::E5M2, DType::E4M3Fnuz, DType::E5M2Fnuz};

/// The name in a graph file: "bf16", "i32", ...
std::string_view nameOf(DType type);
/// All of them, for a message.
inline constexpr std::string_view allTypeNames =
    "bf16, f16, f32, f64, i32, i64, bool, e4m3, e5m2, e4m3fnuz and e5m2fnuz";
/// A bool takes one byte.
int bytesOf(DType type);
inline bool isFp8(DType type) {
  return type == DType::E4M3 || type == DType::E5M2 || type == DType::E4M3Fnuz || type == DType::E5M2Fnuz;
}
inline bool isFloat(DType type) {
  return type == DType::BF16 || type == DType::F16 || type == DType::F32 || type == DType::F64 || isFp8(type);
}

inline float bf16ToFloat(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

/// Rounds to nearest, ties to even. A NaN stays a NaN.
inline uint16_t floatToBf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffff) > 0x7f800000)
    return (bits >> 16) | 0x40;
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

inline float f16ToFloat(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
  const uint32_t magnitude = uint32_t{bits & 0x7fffU} << 13;
  // The product rebiases the exponent, and normalises a denormal.
  const uint32_t finite = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F);
  return std::bit_cast<float>(sign | (magnitude >= 0x0f800000 ? magnitude | 0x7f800000 : finite));
}

/// Rounds to nearest, ties to even. A NaN stays a NaN.
inline uint16_t floatToF16(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000;
  const uint32_t magnitude = std::bit_cast<uint32_t>(value) & 0x7fffffff;
  if (magnitude > 0x7f800000)
    return sign | 0x7e00 | ((magnitude >> 13) & 0x3ff);
  if (magnitude >= 0x477ff000)
    return sign | 0x7c00;
  // Floats next to 0.5 are spaced as f16's denormals are, so the addition does the rounding.
  if (magnitude < 0x38800000)
    return sign | (std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000);
  return sign | ((magnitude - 0x38000000 + 0xfff + ((magnitude >> 13) & 1)) >> 13);
}

} // namespace samebits
