// The cycle model on loops whose cost follows from its constants. Nothing here reads a clock.
#include "tests/emulator/rig.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>

namespace samebits::emulator {
namespace {

const std::string mfma = "v_mfma_f32_32x32x8_bf16 v[16:31], v[2:3], v[4:5], v[16:31];";

std::string repeated(int count, std::string_view lines) {
  return fmt::format(".rept {}; {}; .endr;", count, lines);
}

/// The cycles that each further copy of `lines` adds, with one wave on each SIMD.
double cyclesOf(std::string_view target, std::string_view lines) {
  const auto cycles = [&](int count) {
    return Rig(assemble(target, repeated(count, lines)), 256).model().cycles;
  };
  return (cycles(80) - cycles(40)) / 40;
}

TEST(Timing, VectorWorkHidesBehindMfma) {
  const std::string add = "v_add_f32 v8, v0, v0";
  EXPECT_EQ(cyclesOf("gfx942", mfma), 32);
  EXPECT_EQ(cyclesOf("gfx942", mfma + repeated(7, add)), 32);
  EXPECT_EQ(cyclesOf("gfx942", mfma + repeated(8, add)), 36);
  EXPECT_EQ(cyclesOf("gfx950", mfma + repeated(7, add)), 36);
  EXPECT_EQ(cyclesOf("gfx942", mfma + repeated(3, "v_exp_f32 v8, v0")), 52);
  EXPECT_EQ(cyclesOf("gfx950", mfma + repeated(3, "v_exp_f32 v8, v0")), 32);
}

TEST(Timing, PackedF32AndF32MfmaDoNotOverlap) {
  EXPECT_EQ(cyclesOf("gfx950", mfma + "v_pk_mul_f32 v[8:9], v[2:3], v[2:3]"), 36);
  EXPECT_EQ(cyclesOf("gfx942", "v_mfma_f32_16x16x4_f32 v[16:19], v2, v4, v[16:19]; v_add_f32 v8, v0, v0"),
            36);
}

TEST(Timing, WavesShareTheLdsAndPayForConflicts) {
  // The queue is still filling at first, which costs a few cycles in all.
  EXPECT_NEAR(cyclesOf("gfx942", "ds_read_b32 v8, v1"), 4 * 2, 0.5);
  EXPECT_EQ(cyclesOf("gfx942", "v_lshlrev_b32 v2, 4, v0; ds_read_b32 v8, v2"), 4 * 8);
}

TEST(Timing, BlamesStallsOnTheirCause) {
  const auto model = [](const std::string& lines) {
    return Rig(assemble("gfx942", repeated(200, lines)), 256, 304).model();
  };
  EXPECT_GT(model(mfma).share(Activity::Matrix), 0.95);
  EXPECT_GT(model("ds_read_b32 v8, v1; s_waitcnt lgkmcnt(0)").share(Activity::LdsWait), 0.8);
  EXPECT_GT(model("v_cmp_gt_u32 vcc, 64, v0; s_cbranch_vccz 1; s_nop 15; s_barrier").share(Activity::Barrier),
            0.4);
  const Timing loads = model("global_load_dword v8, v1, s[4:5]; s_waitcnt vmcnt(0)");
  EXPECT_GT(loads.share(Activity::MemoryWait), 0.9);
  EXPECT_NEAR(std::reduce(loads.shares.begin(), loads.shares.end()), 1, 1e-9);
  EXPECT_TRUE(
      std::ranges::max(loads.profile, {}, &InstructionTiming::idleShare).text.starts_with("s_waitcnt"));
}

TEST(Timing, StreamingIsBoundByHbm) {
  // Each workgroup reads its own 512 KiB, and takes each cache line in two requests.
  constexpr uint32_t workgroups = 2 * 304;
  const std::string loads =
      "global_load_dwordx2 v[8:9], v1, s[4:5]; global_load_dwordx2 v[10:11], v1, s[4:5] offset:8;";
  Rig rig(assemble("gfx942", "v_lshlrev_b32 v1, 4, v0; v_lshl_add_u32 v1, s2, 19, v1;" +
                                 repeated(64, loads + "v_add_u32 v1, 8192, v1")),
          512, workgroups);
  rig.arguments[0] = rig.memory.allocate("stream", size_t{workgroups} << 19, Memory::Initially::Zero);
  const Timing timing = rig.model();
  EXPECT_EQ(timing.memoryBytes, workgroups << 19);
  EXPECT_LT(timing.memoryBytes / timing.seconds(), 5.2e12);
  EXPECT_GT(timing.memoryBytes / timing.seconds(), 0.9 * 5.2e12);
}

TEST(Timing, ArgumentsAreNoTraffic) {
  // So many that some cache line starts among them, wherever they lie.
  Rig rig(assemble("gfx942", "s_load_dword s8, s[0:1], 0x100; s_waitcnt lgkmcnt(0)"), 64);
  const std::array<std::byte, 512> arguments{};
  rig.launch.arguments = arguments;
  EXPECT_EQ(rig.model().memoryBytes, 0);
}

TEST(Timing, WorkgroupsRunInRounds) {
  // Two workgroups of eight waves fit on a compute unit.
  const std::string image = assemble("gfx942", repeated(200, mfma));
  const Timing full = Rig(image, 512, 2 * 304).model();
  EXPECT_EQ(full.workgroupsPerComputeUnit, 2);
  EXPECT_EQ(Rig(image, 512, 20 * 304).model().cycles, 10 * full.cycles);
  EXPECT_NEAR(Rig(image, 512, 38).model().share(Activity::NoWork), 7.0 / 8, 0.01);
}

TEST(Timing, AFewSamplesGiveTheTotalOfTriangularWork) {
  // As under a causal mask, the work grows with a digit in the middle of the workgroup's number.
  Rig rig(assemble("gfx942", "s_bfe_u32 s8, s2, 0x50002; again:;" + repeated(4, mfma) +
                                 "s_sub_u32 s8, s8, 1; s_cbranch_scc0 again"),
          64, 4 * 32 * 3);
  const Timing timing = rig.model();
  EXPECT_EQ(timing.sampledWorkgroups, 16);
  EXPECT_EQ(timing.statistics.mfma, rig.run().mfma);
  EXPECT_NEAR(timing.cycles / modelTiming(rig.code, rig.launch, rig.memory, {.samples = 384}).cycles, 1,
              0.02);
}

TEST(Timing, AFewSamplesGiveTheTimeOfASortedList) {
  // The heaviest come first, and the second half has next to nothing to do.
  Rig rig(assemble("gfx942", "s_sub_i32 s8, 8192, s2; s_max_i32 s8, s8, 0; s_lshr_b32 s8, s8, 8; again:;" +
                                 repeated(4, mfma) + "s_sub_u32 s8, s8, 1; s_cbranch_scc0 again"),
          256, 16384);
  const Timing timing = rig.model();
  EXPECT_LT(timing.shares.back(), 0.08);
}

} // namespace
} // namespace samebits::emulator
