// Instructions that compiled_code_test cannot reach from portable source. The expected values follow from
// each instruction's definition.
#include "tests/emulator/rig.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cfenv>
#include <cmath>
#include <numbers>

namespace samebits::emulator {
namespace {

using U32 = uint32_t;

struct Case {
  std::string body; ///< Starts with v2 = 100 + lane and v3 = 200 + lane, and leaves its result in v3.
  U32 (*expected)(U32 lane);
};

/// A resource in s[8:11] for the first `records` bytes, or records, of `in`.
std::string resource(U32 records, U32 stride = 0) {
  return fmt::format("s_mov_b32 s8, s4; s_or_b32 s9, s5, {}; s_mov_b32 s10, {}; s_mov_b32 s11, 0x20000;",
                     stride << 16, records);
}
const std::string wait = "; s_waitcnt vmcnt(0) lgkmcnt(0);";
const std::string wide = "v_lshlrev_b32 v4, 4, v0;";

#define LANE(expression) [](U32 i) -> U32 { return (expression); }
const Case cases[] = {
    {"v_mov_b32_dpp v3, v2 quad_perm:[1,0,3,2]", LANE(100 + (i ^ 1))},
    {"v_mov_b32_dpp v3, v2 row_shr:3", LANE(i % 16 < 3 ? 200 + i : 97 + i)},
    {"v_mov_b32_dpp v3, v2 row_shl:1 bound_ctrl:1", LANE(i % 16 == 15 ? 0 : 101 + i)},
    {"v_mov_b32_dpp v3, v2 row_ror:1 bank_mask:0x1", LANE(i % 16 > 3 ? 200 + i
                                                          : i % 16   ? 99 + i
                                                                     : 115 + i)},
    {"v_mov_b32_dpp v3, v2 row_bcast:15 row_mask:0xa", LANE(i & 16 ? 99 + (i & 48) : 200 + i)},
    {"v_subrev_u32_dpp v3, v2, v3 row_mirror", LANE(100 + i - (i ^ 15))},
    {"v_mov_b32_dpp v3, v2 wave_ror:1", LANE(100 + (i + 63) % 64)},
    {"v_permlane32_swap_b32 v2, v3", LANE(i < 32 ? 132 + i : 200 + i)},
    {"v_permlane16_swap_b32 v3, v2", LANE(i & 16 ? 84 + i : 200 + i)},
    {"v_swap_b32 v2, v3", LANE(100 + i)},
    {"v_readlane_b32 s8, v2, 5; s_nop 1; v_writelane_b32 v3, s8, 9", LANE(i == 9 ? 105 : 200 + i)},
    {"s_mov_b64 exec, 0xf0; v_readfirstlane_b32 s8, v2; s_mov_b64 exec, -1; s_nop 0; v_mov_b32 v3, s8",
     LANE(104)},
    {"s_mov_b32 s8, 0x55555555; v_mbcnt_lo_u32_b32 v3, s8, 0; v_mbcnt_hi_u32_b32 v3, s8, v3",
     LANE((i + 1) / 2)},
    {"v_cmpx_gt_u32 vcc, 7, v0; v_mov_b32 v3, 0; s_mov_b64 exec, -1", LANE(i < 7 ? 0 : 200 + i)},
    {"v_mov_b32_sdwa v3, v2 dst_sel:BYTE_2 dst_unused:UNUSED_PRESERVE src0_sel:BYTE_0",
     LANE(200 + i + ((100 + i) << 16))},
    {"v_mov_b32_sdwa v3, v2 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT src0_sel:BYTE_0",
     LANE(static_cast<int8_t>(100 + i) * 256)},
    {"v_mov_b32 v4, 0x40003c00; v_fma_mix_f32 v3, v4, v4, 1.0 op_sel:[1,0,0] op_sel_hi:[1,1,0]",
     LANE(0x40400000)},
    {"v_mov_b32 v4, 2.0; v_fma_mixhi_f16 v3, v4, v4, -v4", LANE(0x40000000 + 200 + i)},
    {"v_mov_b32 v4, 7; v_mov_b32 v5, 8; v_pk_mov_b32 v[2:3], v[2:3], v[4:5] op_sel:[1,0]", LANE(7)},
    {"v_mov_b32 v4, 0x3f818000; v_cvt_pk_bf16_f32 v3, v4, -1.0", LANE(0xbf803f82)},
    {"v_cvt_f32_u32 v4, v0; v_mul_f32 v3, v4, 0.5 clamp", LANE(i == 0   ? 0
                                                               : i == 1 ? 0x3f000000
                                                                        : 0x3f800000)},
    {"s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 0; v_add_f32 v3, v2, v3", LANE(0)},
    {"v_accvgpr_write_b32 a7, v2; v_accvgpr_mov_b32 a9, a7; v_accvgpr_read_b32 v3, a9", LANE(100 + i)},
    {"s_getpc_b64 s[8:9]; s_add_u32 s8, s8, 16; s_addc_u32 s9, s9, 0; s_setpc_b64 s[8:9]; v_mov_b32 v3, 0",
     LANE(200 + i)},

    {"ds_bpermute_b32 v3, v1, v2 offset:8", LANE(100 + (i + 2) % 64)},
    {"ds_permute_b32 v3, v1, v2 offset:8", LANE(100 + (i + 62) % 64)},
    {"ds_swizzle_b32 v3, v2 offset:swizzle(SWAP,16)", LANE(100 + (i ^ 16))},
    {"ds_write2st64_b32 v1, v2, v3 offset0:1 offset1:3; ds_read2_b32 v[2:3], v1 offset0:192 offset1:64",
     LANE(100 + i)},
    {"ds_write_b32 v1, v2; ds_read_i8 v3, v1", LANE(static_cast<int8_t>(100 + i))},
    {"v_mov_b32 v4, 0; ds_write_b32 v4, v4; ds_add_rtn_u32 v3, v4, v0", LANE(i * (i - 1) / 2)},
    {"v_lshlrev_b32 v6, 3, v0; v_mov_b32 v4, v0; v_mov_b32 v5, v0; ds_write_b64 v6, v[4:5]; "
     "ds_read_b64_tr_b16 v[2:3], v6",
     LANE(i % 2 ? 0 : ((i & 48) + 8 + i % 16 / 4) | ((i & 48) + 12 + i % 16 / 4) << 16)},

    {resource(40) + "buffer_load_dword v3, v1, s[8:11], 0 offen offset:8", LANE(i < 8 ? i + 2 : 0)},
    {resource(40) + "buffer_load_dword v3, v1, s[8:11], 64 offen", LANE(i < 10 ? i + 16 : 0)},
    {resource(40) + wide + "buffer_load_dwordx4 v[2:5], v4, s[8:11], 0 offen", LANE(i < 3 ? 4 * i + 1 : 0)},
    {resource(36) + wide + "buffer_load_dwordx4 v[2:5], v4, s[8:11], 0 offen", LANE(i < 2 ? 4 * i + 1 : 0)},
    {resource(40) + "v_add_u32 v4, -8, v1; buffer_load_dword v3, v4, s[8:11], 0 offen offset:12",
     LANE(i < 9 ? i + 1 : 0)},
    {resource(5, 12) + "buffer_load_dword v3, v0, s[8:11], 0 idxen offset:4", LANE(i < 5 ? 3 * i + 1 : 0)},
    {resource(40) + "buffer_store_dword v2, v1, s[8:11], 0 offen; global_load_dword v3, v1, s[4:5]",
     LANE(i < 10 ? 100 + i : i)},
    {resource(40) + "s_mov_b32 m0, 64; s_nop 0; buffer_load_dword v1, s[8:11], 0 offen lds" + wait +
         "ds_read_b32 v3, v1 offset:64",
     LANE(i < 10 ? i : 0)},
    {wide + "s_mov_b32 m0, 0; s_nop 0; global_load_lds_dwordx4 v4, s[4:5]" + wait + "ds_read_b32 v3, v1",
     LANE(i)},
    {"global_load_short_d16_hi v3, v1, s[4:5]", LANE(i << 16)},
    {"v_lshlrev_b32 v2, 16, v2; global_store_short_d16_hi v1, v2, s[4:5]; global_load_dword v3, v1, s[4:5]",
     LANE(100 + i)},
    {"v_mov_b32 v3, 5; global_atomic_cmpswap v3, v1, v[2:3], s[4:5] sc0" + wait +
         "global_load_dword v3, v1, s[4:5]",
     LANE(i == 5 ? 105 : i)},
    {"v_mov_b32 v4, -1; v_mov_b32 v5, 0; global_atomic_add_x2 v5, v[4:5], s[4:5]; global_load_dword v3, v5, "
     "s[4:5] offset:4",
     LANE(64)},
    {"v_mov_b32 v4, -3; global_atomic_smin v1, v4, s[4:5]; global_load_dword v3, v1, s[4:5]", LANE(-3)},
    {"s_mov_b64 s[8:9], src_shared_base; v_mov_b32 v4, v1; v_mov_b32 v5, s9; flat_store_dword v[4:5], v2; "
     "ds_read_b32 v3, v1",
     LANE(100 + i)},
    {"scratch_store_dword off, v2, off offset:8; s_mov_b32 s8, 4; scratch_load_dword v3, off, s8 offset:4",
     LANE(100 + i)},
};

TEST(Instruction, GivesItsDefinedResult) {
  for (const Case& test : cases) {
    Rig rig(assemble("gfx950", "v_add_u32 v2, 100, v0; v_add_u32 v3, 200, v0; s_nop 1;" + test.body + wait +
                                   "global_store_dword v1, v3, s[6:7]"));
    ASSERT_NO_THROW(rig.run()) << test.body;
    std::array<U32, 64> expected{};
    for (U32 lane = 0; lane < expected.size(); ++lane)
      expected[lane] = test.expected(lane);
    EXPECT_EQ(std::vector(rig.out, rig.out + 64), std::vector(expected.begin(), expected.end())) << test.body;
  }
}

/// Applies one instruction to all of `in`.
Rig mapping(std::string_view instruction) {
  return Rig(
      assemble("gfx942",
               fmt::format("v_lshl_add_u32 v1, s2, 8, v1; global_load_dword v2, v1, s[4:5] {} {} v2, v2;"
                           "global_store_dword v1, v2, s[6:7]",
                           wait, instruction)),
      64, rigWords / 64);
}

TEST(Instruction, TranscendentalsAreWithinOneUlp) {
  struct Function {
    std::string_view name;
    float low, high;
    double (*exact)(double);
  };
  constexpr double turn = 2 * std::numbers::pi;
  for (const Function& function : {Function{"v_exp_f32", -125, 127, [](double x) { return std::exp2(x); }},
                                   {"v_log_f32", 0.01F, 3, [](double x) { return std::log2(x); }},
                                   {"v_log_f32", 1e-30F, 1e30F, [](double x) { return std::log2(x); }},
                                   {"v_rsq_f32", 1e-3F, 50, [](double x) { return 1 / std::sqrt(x); }},
                                   {"v_sin_f32", -2.1F, 3.3F, [](double x) { return std::sin(turn * x); }},
                                   {"v_cos_f32", -2.1F, 3.3F, [](double x) { return std::cos(turn * x); }}}) {
    Rig rig = mapping(function.name);
    for (int i = 0; i < rigWords; ++i)
      rig.in[i] =
          std::bit_cast<U32>(std::lerp(function.low, function.high, static_cast<float>(i) / rigWords));
    rig.run();
    for (int i = 0; i < rigWords; ++i) {
      const double exact = function.exact(std::bit_cast<float>(rig.in[i]));
      const double ulp = std::ldexp(1.0, std::ilogb(exact) - 23);
      ASSERT_NEAR(std::bit_cast<float>(rig.out[i]), exact, ulp + 1e-14) << function.name << " at " << i;
    }
  }
}

TEST(Instruction, ExponentialMeetsTheEndsOfItsRange) {
  const std::pair<float, float> pairs[] = {{0, 1},       {-INFINITY, 0},  {-126, 0x1p-126F},
                                           {-126.5F, 0}, {128, INFINITY}, {-1e30F, 0}};
  Rig rig = mapping("v_exp_f32");
  for (size_t i = 0; i < std::size(pairs); ++i)
    rig.in[i] = std::bit_cast<U32>(pairs[i].first);
  rig.in[63] = 0xffc12345;
  rig.run();
  for (size_t i = 0; i < std::size(pairs); ++i)
    EXPECT_EQ(std::bit_cast<float>(rig.out[i]), pairs[i].second) << pairs[i].first;
  EXPECT_EQ(rig.out[63], 0x7fc00000);
}

TEST(Instruction, IgnoresTheHostsRoundingMode) {
  Rig rig = mapping("v_cvt_f32_u32");
  rig.in[0] = (1 << 24) + 1;
  std::fesetround(FE_UPWARD);
  rig.run();
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(std::bit_cast<float>(rig.out[0]), 1 << 24);
}

} // namespace
} // namespace samebits::emulator
