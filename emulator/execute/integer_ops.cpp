// The vector ALU's integer and bit operations. 16-bit and packed forms that are not here derive from these.
#include "emulator/execute/bits.h"
#include "emulator/execute/lane_op.h"

#include <algorithm>
#include <limits>

namespace samebits::emulator {
namespace {

using U16 = uint16_t;
using I16 = int16_t;
using U32 = uint32_t;
using I32 = int32_t;
using U64 = uint64_t;
using I64 = int64_t;

U32 low24(U32 value) {
  return value & 0xffffff;
}
I32 signed24(U32 value) {
  return static_cast<I32>(value << 8) >> 8;
}
U32 product24(U32 a, U32 b) {
  return static_cast<U32>(signed24(a)) * signed24(b);
}

template <typename T> T saturate(I64 value) {
  return static_cast<T>(std::clamp<I64>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
}
template <typename T> T median(T a, T b, T c) {
  return std::max(std::min(a, b), std::min(std::max(a, b), c));
}

Flagged<U32> add(U32 a, U32 b, bool carry) {
  const U32 sum = a + b + carry;
  return {sum, carry ? sum <= a : sum < a};
}
Flagged<U32> subtract(U32 a, U32 b, bool borrow) {
  return {a - b - borrow, borrow ? a <= b : a < b};
}

/// One byte of v_perm_b32: a byte of the pair, a sign spread over a byte, or a constant.
U32 permutedByte(U32 high, U32 low, U32 selector) {
  const U32 byte = ((selector & 4 ? high : low) >> (selector & 3) * 8) & 0xff;
  const U32 sign = ((selector & 2 ? high : low) >> (selector & 1 ? 31 : 15)) & 1;
  return selector < 8 ? byte : selector < 12 ? -sign & 0xff : selector == 12 ? 0 : 0xff;
}

/// Any function of three bits, given as its truth table.
U32 applyTable(U32 a, U32 b, U32 c, U32 table) {
  const auto entry = [=](int row) {
    return -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  };
  return entry(0) | entry(1) | entry(2) | entry(3) | entry(4) | entry(5) | entry(6) | entry(7);
}

template <typename Word> U32 dot(Word a, Word b, U32 sum, U32 width) {
  for (U32 first = 0; first < 32; first += width)
    sum += static_cast<U32>(extractField(a, first, width)) * extractField(b, first, width);
  return sum;
}

U32 maskBelow(I32 lanes) {
  return lanes <= 0 ? 0 : lanes >= 32 ? ~0U : (1U << lanes) - 1;
}

constexpr LaneOp ops[] = {
    laneOp("v_mov_b32", [](U32 a) { return a; }),
    laneOp("v_mov_b64", [](U64 a) { return a; }),
    laneOp("v_cndmask_b32", [](U32 a, U32 b, bool second) { return second ? b : a; }),

    laneOp("v_not_b32", [](U32 a) { return ~a; }),
    laneOp("v_and_b32", [](U32 a, U32 b) { return a & b; }),
    laneOp("v_or_b32", [](U32 a, U32 b) { return a | b; }),
    laneOp("v_xor_b32", [](U32 a, U32 b) { return a ^ b; }),
    laneOp("v_xnor_b32", [](U32 a, U32 b) { return ~(a ^ b); }),
    laneOp("v_or3_b32", [](U32 a, U32 b, U32 c) { return a | b | c; }),
    laneOp("v_and_or_b32", [](U32 a, U32 b, U32 c) { return (a & b) | c; }),
    laneOp("v_bfi_b32", [](U32 a, U32 b, U32 c) { return (a & b) | (~a & c); }),
    laneOp("v_bitop3_b32", [](U32 a, U32 b, U32 c, U32 table) { return applyTable(a, b, c, table); }),

    laneOp("v_lshlrev_b32", [](U32 a, U32 b) { return b << (a & 31); }),
    laneOp("v_lshrrev_b32", [](U32 a, U32 b) { return b >> (a & 31); }),
    laneOp("v_ashrrev_i32", [](U32 a, I32 b) { return b >> (a & 31); }),
    laneOp("v_lshlrev_b16", [](U16 a, U16 b) -> U16 { return b << (a & 15); }),
    laneOp("v_lshrrev_b16", [](U16 a, U16 b) -> U16 { return b >> (a & 15); }),
    laneOp("v_ashrrev_i16", [](U16 a, I16 b) -> I16 { return b >> (a & 15); }),
    laneOp("v_lshlrev_b64", [](U32 a, U64 b) { return b << (a & 63); }),
    laneOp("v_lshrrev_b64", [](U32 a, U64 b) { return b >> (a & 63); }),
    laneOp("v_ashrrev_i64", [](U32 a, I64 b) { return b >> (a & 63); }),
    laneOp("v_lshl_or_b32", [](U32 a, U32 b, U32 c) { return a << (b & 31) | c; }),
    laneOp("v_alignbit_b32", [](U32 a, U32 b, U32 c) -> U32 { return (U64{a} << 32 | b) >> (c & 31); }),
    laneOp("v_alignbyte_b32", [](U32 a, U32 b, U32 c) -> U32 { return (U64{a} << 32 | b) >> (c & 3) * 8; }),
    laneOp("v_perm_b32",
           [](U32 a, U32 b, U32 c) {
             return permutedByte(a, b, c & 0xff) | permutedByte(a, b, c >> 8 & 0xff) << 8 |
                    permutedByte(a, b, c >> 16 & 0xff) << 16 | permutedByte(a, b, c >> 24) << 24;
           }),

    laneOp("v_bfe_u32", [](U32 a, U32 b, U32 c) { return extractField(a, b & 31, c & 31); }),
    laneOp("v_bfe_i32", [](I32 a, U32 b, U32 c) { return extractField(a, b & 31, c & 31); }),
    laneOp("v_bfm_b32", [](U32 a, U32 b) { return fieldMask<U32>(a, b); }),
    laneOp("v_bfrev_b32", [](U32 a) { return reverseBits(a); }),
    laneOp("v_ffbl_b32", [](U32 a) { return lowestOne(a); }),
    laneOp("v_ffbh_u32", [](U32 a) { return zerosAboveHighestOne(a); }),
    laneOp("v_ffbh_i32", [](I32 a) { return leadingSignBits(a); }),
    laneOp("v_bcnt_u32_b32", [](U32 a, U32 b) { return std::popcount(a) + b; }),
    laneOp("v_mbcnt_lo_u32_b32",
           [](U32 a, U32 b, I32 lane) { return std::popcount(a & maskBelow(lane)) + b; }),
    laneOp("v_mbcnt_hi_u32_b32",
           [](U32 a, U32 b, I32 lane) { return std::popcount(a & maskBelow(lane - 32)) + b; }),

    laneOp("v_add_u32", [](U32 a, U32 b) { return a + b; }),
    laneOp("v_sub_u32", [](U32 a, U32 b) { return a - b; }),
    laneOp("v_add3_u32", [](U32 a, U32 b, U32 c) { return a + b + c; }),
    laneOp("v_xad_u32", [](U32 a, U32 b, U32 c) { return (a ^ b) + c; }),
    laneOp("v_lshl_add_u32", [](U32 a, U32 b, U32 c) { return (a << (b & 31)) + c; }),
    laneOp("v_add_lshl_u32", [](U32 a, U32 b, U32 c) { return (a + b) << (c & 31); }),
    laneOp("v_lshl_add_u64", [](U64 a, U32 b, U64 c) { return (a << (b & 7)) + c; }),
    laneOp("v_sad_u32", [](U32 a, U32 b, U32 c) { return std::max(a, b) - std::min(a, b) + c; }),
    laneOp("v_add_co_u32", [](U32 a, U32 b) { return add(a, b, false); }),
    laneOp("v_addc_co_u32", [](U32 a, U32 b, bool carry) { return add(a, b, carry); }),
    laneOp("v_sub_co_u32", [](U32 a, U32 b) { return subtract(a, b, false); }),
    laneOp("v_subb_co_u32", [](U32 a, U32 b, bool borrow) { return subtract(a, b, borrow); }),
    laneOp("v_add_u32 clamp", [](U32 a, U32 b) { return saturate<U32>(I64{a} + b); }),
    laneOp("v_sub_u32 clamp", [](U32 a, U32 b) { return saturate<U32>(I64{a} - b); }),
    laneOp("v_add_i32 clamp", [](I32 a, I32 b) { return saturate<I32>(I64{a} + b); }),
    laneOp("v_sub_i32 clamp", [](I32 a, I32 b) { return saturate<I32>(I64{a} - b); }),
    laneOp("v_add_u16 clamp", [](U16 a, U16 b) { return saturate<U16>(a + b); }),
    laneOp("v_sub_u16 clamp", [](U16 a, U16 b) { return saturate<U16>(a - b); }),
    laneOp("v_add_i16 clamp", [](I16 a, I16 b) { return saturate<I16>(a + b); }),
    laneOp("v_sub_i16 clamp", [](I16 a, I16 b) { return saturate<I16>(a - b); }),

    laneOp("v_mul_lo_u32", [](U32 a, U32 b) { return a * b; }),
    laneOp("v_mul_hi_u32", [](U32 a, U32 b) { return multiplyHigh(a, b); }),
    laneOp("v_mul_hi_i32", [](I32 a, I32 b) { return multiplyHighSigned(a, b); }),
    laneOp("v_mul_u32_u24", [](U32 a, U32 b) { return low24(a) * low24(b); }),
    laneOp("v_mul_i32_i24", [](U32 a, U32 b) { return product24(a, b); }),
    laneOp("v_mul_hi_u32_u24", [](U32 a, U32 b) { return multiplyHigh(low24(a), low24(b)); }),
    laneOp("v_mul_hi_i32_i24", [](U32 a, U32 b) { return multiplyHighSigned(signed24(a), signed24(b)); }),
    laneOp("v_mad_u32_u24", [](U32 a, U32 b, U32 c) { return low24(a) * low24(b) + c; }),
    laneOp("v_mad_i32_i24", [](U32 a, U32 b, U32 c) { return product24(a, b) + c; }),
    laneOp("v_mad_u16", [](U16 a, U16 b, U16 c) -> U16 { return U32{a} * b + c; }),
    laneOp("v_mad_u32_u16", [](U16 a, U16 b, U32 c) { return U32{a} * b + c; }),
    laneOp("v_mad_i32_i16", [](I16 a, I16 b, U32 c) { return a * b + c; }),
    laneOp("v_mad_u64_u32",
           [](U32 a, U32 b, U64 c) { return Flagged<U64>{U64{a} * b + c, U64{a} * b + c < c}; }),
    laneOp("v_mad_i64_i32",
           [](I32 a, I32 b, I64 c) {
             const __int128 sum = __int128{I64{a} * b} + c;
             return Flagged<I64>{static_cast<I64>(sum), sum < 0};
           }),
    laneOp("v_dot2_u32_u16", [](U32 a, U32 b, U32 c) { return dot(a, b, c, 16); }),
    laneOp("v_dot2_i32_i16", [](I32 a, I32 b, U32 c) { return dot(a, b, c, 16); }),
    laneOp("v_dot4_u32_u8", [](U32 a, U32 b, U32 c) { return dot(a, b, c, 8); }),
    laneOp("v_dot4_i32_i8", [](I32 a, I32 b, U32 c) { return dot(a, b, c, 8); }),

    laneOp("v_min_u32", [](U32 a, U32 b) { return std::min(a, b); }),
    laneOp("v_min_i32", [](I32 a, I32 b) { return std::min(a, b); }),
    laneOp("v_max_u32", [](U32 a, U32 b) { return std::max(a, b); }),
    laneOp("v_max_i32", [](I32 a, I32 b) { return std::max(a, b); }),
    laneOp("v_min3_u32", [](U32 a, U32 b, U32 c) { return std::min(std::min(a, b), c); }),
    laneOp("v_min3_i32", [](I32 a, I32 b, I32 c) { return std::min(std::min(a, b), c); }),
    laneOp("v_max3_u32", [](U32 a, U32 b, U32 c) { return std::max(std::max(a, b), c); }),
    laneOp("v_max3_i32", [](I32 a, I32 b, I32 c) { return std::max(std::max(a, b), c); }),
    laneOp("v_med3_u32", [](U32 a, U32 b, U32 c) { return median(a, b, c); }),
    laneOp("v_med3_i32", [](I32 a, I32 b, I32 c) { return median(a, b, c); }),
    laneOp("v_cvt_pk_u16_u32", [](U32 a, U32 b) { return saturate<U16>(a) | U32{saturate<U16>(b)} << 16; }),
    laneOp("v_cvt_pk_i16_i32",
           [](I32 a, I32 b) {
             return static_cast<U16>(saturate<I16>(a)) | static_cast<U32>(saturate<I16>(b)) << 16;
           }),
    laneOp("v_pack_b32_f16", [](U16 a, U16 b) { return a | U32{b} << 16; }),

    compareOp<U32>("v_cmp_u32"),
    compareOp<I32>("v_cmp_i32"),
    compareOp<U64>("v_cmp_u64"),
    compareOp<I64>("v_cmp_i64"),
};

} // namespace

std::span<const LaneOp> integerLaneOps() {
  return ops;
}

} // namespace samebits::emulator
