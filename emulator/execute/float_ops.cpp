// The vector ALU's float operations. f16 and packed forms that are not here derive from the f32 ones.
#include "emulator/execute/float_math.h"
#include "emulator/execute/lane_op.h"
#include "support/fp8.h"

namespace samebits::emulator {
namespace {

using U16 = uint16_t;
using U32 = uint32_t;
using I32 = int32_t;

template <typename T> T fraction(T x) {
  return std::isinf(x) ? nanOf<T> : std::min(x - std::floor(x), 1 - std::numeric_limits<T>::epsilon() / 2);
}
template <typename T> T mantissaOf(T x) {
  int exponent = 0;
  return std::frexp(x, &exponent);
}
template <typename T> I32 exponentOf(T x) {
  int exponent = 0;
  std::frexp(x, &exponent);
  return std::isfinite(x) ? exponent : 0;
}
float scaleByPowerOfTwo(float x, I32 exponent) {
  return static_cast<float>(x *
                            std::bit_cast<double>(uint64_t(std::clamp(exponent, -400, 400) + 1023) << 52));
}

float median(float a, float b, float c) {
  const float lowest = minNumber(minNumber(a, b), c);
  return a != a || b != b || c != c ? lowest : maxNumber(minNumber(a, b), minNumber(maxNumber(a, b), c));
}
float unlessAnyNan(float a, float b, float c, float result) {
  return a != a || b != b || c != c ? nanOf<float> : result;
}

// A division is v_div_scale, a reciprocal refined by FMAs, v_div_fmas and v_div_fixup. The first moves the
// operands away from the ends of the range, and its flag tells v_div_fmas to move the quotient back.
template <typename T> constexpr int divisionScale = sizeof(T) == 4 ? 64 : 128;

template <typename T> Flagged<T> scaleForDivision(T x, T denominator, T numerator) {
  using Limits = std::numeric_limits<T>;
  if (numerator == 0 || denominator == 0)
    return {nanOf<T>, false};
  if (!std::isfinite(numerator) || !std::isfinite(denominator))
    return {x, false};
  const T up = std::ldexp(x, divisionScale<T>);
  const T down = std::ldexp(x, -divisionScale<T>);
  const bool tinyReciprocal = isTiny(1 / denominator);
  const bool tinyQuotient = isTiny(numerator / denominator);
  if (std::ilogb(numerator) - std::ilogb(denominator) >= Limits::max_exponent * 3 / 4)
    return {x == denominator ? up : x, true};
  if (isTiny(denominator))
    return {up, false};
  if (tinyReciprocal)
    return {!tinyQuotient || x == denominator ? down : x, tinyQuotient};
  if (tinyQuotient)
    return {x == numerator ? up : x, true};
  return {std::ilogb(numerator) < Limits::min_exponent + Limits::digits - 1 ? up : x, false};
}

template <typename T, typename Wider> T fmaForDivision(T a, T b, T c, bool scaled) {
  if (!scaled)
    return std::fma(a, b, c);
  const int scale = std::fabs(c) >= 2 ? divisionScale<T> : -divisionScale<T>;
  return static_cast<T>(std::ldexp(std::fma(Wider{a}, Wider{b}, Wider{c}), scale));
}

template <typename T> T finishDivision(T quotient, T denominator, T numerator) {
  using Limits = std::numeric_limits<T>;
  if (numerator == 0 || denominator == 0 || !std::isfinite(numerator) || !std::isfinite(denominator))
    return numerator / denominator;
  const bool underflows =
      std::ilogb(numerator) - std::ilogb(denominator) < Limits::min_exponent - Limits::digits - 1;
  const T magnitude = underflows ? 0 : std::isnan(quotient) ? infinityOf<T> : std::fabs(quotient);
  return std::signbit(numerator) != std::signbit(denominator) ? -magnitude : magnitude;
}

U32 halfTowardZero(float x) {
  const U16 nearest = floatToF16(x);
  return nearest - (std::fabs(f16ToFloat(nearest)) > std::fabs(x));
}

template <float (*Widen)(U16)> float dot2(U32 a, U32 b, float c) {
  return static_cast<float>(double{Widen(a)} * Widen(b) + double{Widen(a >> 16)} * Widen(b >> 16) + c);
}

template <DType Type> uint64_t widenTwo(U32 word) {
  return std::bit_cast<uint64_t>(std::array{fp8ToFloat(Type, word), fp8ToFloat(Type, word >> 8)});
}

constexpr LaneOp ops[] = {
    laneOp("v_add_f32", [](float a, float b) { return a + b; }),
    laneOp("v_sub_f32", [](float a, float b) { return a - b; }),
    laneOp("v_mul_f32", [](float a, float b) { return a * b; }),
    laneOp("v_mul_legacy_f32", [](float a, float b) { return a == 0 || b == 0 ? 0 : a * b; }),
    laneOp("v_fma_f32", [](float a, float b, float c) { return std::fma(a, b, c); }),
    laneOp("v_min_f32", [](float a, float b) { return minNumber(a, b); }),
    laneOp("v_max_f32", [](float a, float b) { return maxNumber(a, b); }),
    laneOp("v_min3_f32", [](float a, float b, float c) { return minNumber(minNumber(a, b), c); }),
    laneOp("v_max3_f32", [](float a, float b, float c) { return maxNumber(maxNumber(a, b), c); }),
    laneOp("v_med3_f32", [](float a, float b, float c) { return median(a, b, c); }),
    laneOp("v_minimum3_f32",
           [](float a, float b, float c) { return unlessAnyNan(a, b, c, minNumber(minNumber(a, b), c)); }),
    laneOp("v_maximum3_f32",
           [](float a, float b, float c) { return unlessAnyNan(a, b, c, maxNumber(maxNumber(a, b), c)); }),
    laneOp("v_floor_f32", [](float a) { return std::floor(a); }),
    laneOp("v_ceil_f32", [](float a) { return std::ceil(a); }),
    laneOp("v_trunc_f32", [](float a) { return std::trunc(a); }),
    laneOp("v_rndne_f32", [](float a) { return std::nearbyint(a); }),
    laneOp("v_fract_f32", [](float a) { return fraction(a); }),
    laneOp("v_ldexp_f32", [](float a, I32 b) { return scaleByPowerOfTwo(a, b); }),
    laneOp("v_frexp_mant_f32", [](float a) { return mantissaOf(a); }),
    laneOp("v_frexp_exp_i32_f32", [](float a) { return exponentOf(a); }),
    laneOp("v_div_scale_f32", [](float a, float b, float c) { return scaleForDivision(a, b, c); }),
    laneOp("v_div_fmas_f32", [](float a, float b, float c,
                                bool scaled) { return fmaForDivision<float, double>(a, b, c, scaled); }),
    laneOp("v_div_fixup_f32", [](float a, float b, float c) { return finishDivision(a, b, c); }),
    laneOp("v_dot2_f32_f16", [](U32 a, U32 b, float c) { return dot2<f16ToFloat>(a, b, c); }),
    laneOp("v_dot2_f32_bf16", [](U32 a, U32 b, float c) { return dot2<bf16ToFloat>(a, b, c); }),

    // These flush denormals in any mode.
    laneOp("v_exp_f32", [](float a) { return exp2Of(a); }),
    laneOp("v_log_f32", [](float a) { return log2Of(a); }),
    laneOp("v_rcp_f32", [](float a) { return flushed(1 / flushed(a)); }),
    laneOp("v_sqrt_f32", [](float a) { return std::sqrt(flushed(a)); }),
    laneOp("v_rsq_f32", [](float a) { return static_cast<float>(1 / std::sqrt(double{flushed(a)})); }),
    laneOp("v_sin_f32", [](float a) { return sineOfTurns(a); }),
    laneOp("v_cos_f32", [](float a) { return sineOfTurns(double{a - std::nearbyint(a)} + 0.25); }),

    laneOp("v_fma_f16",
           [](Half a, Half b, Half c) { return Half{roundToOdd(double{a.value} * b.value + c.value)}; }),
    laneOp("v_ldexp_f16", [](Half a, int16_t b) { return Half{scaleByPowerOfTwo(a.value, b)}; }),
    laneOp("v_frexp_exp_i16_f16", [](Half a) { return static_cast<int16_t>(exponentOf(a.value)); }),

    laneOp("v_add_f64", [](double a, double b) { return a + b; }),
    laneOp("v_mul_f64", [](double a, double b) { return a * b; }),
    laneOp("v_fma_f64", [](double a, double b, double c) { return std::fma(a, b, c); }),
    laneOp("v_min_f64", [](double a, double b) { return minNumber(a, b); }),
    laneOp("v_max_f64", [](double a, double b) { return maxNumber(a, b); }),
    laneOp("v_floor_f64", [](double a) { return std::floor(a); }),
    laneOp("v_ceil_f64", [](double a) { return std::ceil(a); }),
    laneOp("v_trunc_f64", [](double a) { return std::trunc(a); }),
    laneOp("v_rndne_f64", [](double a) { return std::nearbyint(a); }),
    laneOp("v_fract_f64", [](double a) { return fraction(a); }),
    laneOp("v_ldexp_f64", [](double a, I32 b) { return std::ldexp(a, b); }),
    laneOp("v_frexp_mant_f64", [](double a) { return mantissaOf(a); }),
    laneOp("v_frexp_exp_i32_f64", [](double a) { return exponentOf(a); }),
    laneOp("v_rcp_f64", [](double a) { return 1 / a; }),
    laneOp("v_sqrt_f64", [](double a) { return std::sqrt(a); }),
    laneOp("v_rsq_f64", [](double a) { return 1 / std::sqrt(a); }),
    laneOp("v_div_scale_f64", [](double a, double b, double c) { return scaleForDivision(a, b, c); }),
    laneOp("v_div_fmas_f64", [](double a, double b, double c,
                                bool scaled) { return fmaForDivision<double, double>(a, b, c, scaled); }),
    laneOp("v_div_fixup_f64", [](double a, double b, double c) { return finishDivision(a, b, c); }),

    laneOp("v_cvt_f32_i32", [](I32 a) { return static_cast<float>(a); }),
    laneOp("v_cvt_f32_u32", [](U32 a) { return static_cast<float>(a); }),
    laneOp("v_cvt_i32_f32", [](float a) { return saturatingCast<I32>(a); }),
    laneOp("v_cvt_u32_f32", [](float a) { return saturatingCast<U32>(a); }),
    laneOp("v_cvt_flr_i32_f32", [](float a) { return saturatingCast<I32>(std::floor(a)); }),
    laneOp("v_cvt_rpi_i32_f32", [](float a) { return saturatingCast<I32>(std::floor(a + 0.5)); }),
    laneOp("v_cvt_f32_ubyte0", [](U32 a) { return static_cast<float>(a & 0xff); }),
    laneOp("v_cvt_f32_ubyte1", [](U32 a) { return static_cast<float>(a >> 8 & 0xff); }),
    laneOp("v_cvt_f32_ubyte2", [](U32 a) { return static_cast<float>(a >> 16 & 0xff); }),
    laneOp("v_cvt_f32_ubyte3", [](U32 a) { return static_cast<float>(a >> 24); }),
    laneOp("v_cvt_f64_i32", [](I32 a) { return static_cast<double>(a); }),
    laneOp("v_cvt_f64_u32", [](U32 a) { return static_cast<double>(a); }),
    laneOp("v_cvt_i32_f64", [](double a) { return saturatingCast<I32>(a); }),
    laneOp("v_cvt_u32_f64", [](double a) { return saturatingCast<U32>(a); }),
    laneOp("v_cvt_f64_f32", [](float a) { return double{a}; }),
    laneOp("v_cvt_f32_f64", [](double a) { return static_cast<float>(a); }),
    laneOp("v_cvt_f16_f32", [](float a) { return Half{a}; }),
    laneOp("v_cvt_f32_f16", [](Half a) { return a.value; }),
    laneOp("v_cvt_f16_u16", [](U16 a) { return Half{static_cast<float>(a)}; }),
    laneOp("v_cvt_f16_i16", [](int16_t a) { return Half{static_cast<float>(a)}; }),
    laneOp("v_cvt_u16_f16", [](Half a) { return saturatingCast<U16>(a.value); }),
    laneOp("v_cvt_i16_f16", [](Half a) { return saturatingCast<int16_t>(a.value); }),
    laneOp("v_cvt_f32_bf16", [](U16 a) { return U32{a} << 16; }),
    laneOp("v_cvt_f32_fp8", [](U32 a) { return fp8ToFloat(DType::E4M3, a); }),
    laneOp("v_cvt_pk_f32_fp8", [](U32 a) { return widenTwo<DType::E4M3>(a); }),
    laneOp("v_cvt_f32_bf8", [](U32 a) { return fp8ToFloat(DType::E5M2, a); }),
    laneOp("v_cvt_pk_f32_bf8", [](U32 a) { return widenTwo<DType::E5M2>(a); }),
    laneOp("v_cvt_f32_fp8 fnuz", [](U32 a) { return fp8ToFloat(DType::E4M3Fnuz, a); }),
    laneOp("v_cvt_pk_f32_fp8 fnuz", [](U32 a) { return widenTwo<DType::E4M3Fnuz>(a); }),
    laneOp("v_cvt_f32_bf8 fnuz", [](U32 a) { return fp8ToFloat(DType::E5M2Fnuz, a); }),
    laneOp("v_cvt_pk_f32_bf8 fnuz", [](U32 a) { return widenTwo<DType::E5M2Fnuz>(a); }),
    laneOp("v_cvt_pk_bf16_f32", [](float a, float b) { return floatToBf16(a) | U32{floatToBf16(b)} << 16; }),
    laneOp("v_cvt_pk_f16_f32", [](float a, float b) { return floatToF16(a) | U32{floatToF16(b)} << 16; }),
    laneOp("v_cvt_pkrtz_f16_f32",
           [](float a, float b) { return halfTowardZero(a) | halfTowardZero(b) << 16; }),

    compareOp<float>("v_cmp_f32"),
    compareOp<double>("v_cmp_f64"),
    laneOp("v_cmp_class_f16", [](U16 a, U32 classes) -> bool { return classes & classBitOf<5, 10>(a); }),
    laneOp("v_cmp_class_f32", [](U32 a, U32 classes) -> bool { return classes & classBitOf<8, 23>(a); }),
    laneOp("v_cmp_class_f64",
           [](uint64_t a, U32 classes) -> bool { return classes & classBitOf<11, 52>(a); }),
};

} // namespace

std::span<const LaneOp> floatLaneOps() {
  return ops;
}

} // namespace samebits::emulator
