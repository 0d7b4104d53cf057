// Code objects, memory, schedules and statistics.
#include "tests/emulator/rig.h"
#include "tests/expect_error.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

namespace samebits::emulator {
namespace {

const std::string copy =
    "global_load_dword v2, v1, s[4:5]; s_waitcnt vmcnt(0); global_store_dword v1, v2, s[6:7]";
/// Each wave draws a ticket from in[0], and writes its own number at that place in `out`.
const std::string drawTicket =
    "s_mov_b64 exec, 1; v_mov_b32 v2, 0; v_mov_b32 v3, 4; global_atomic_add v3, v2, v3, s[4:5] sc0;"
    "v_lshl_add_u32 v4, s2, 10, v0; s_waitcnt vmcnt(0); global_store_dword v3, v4, s[6:7]";

TEST(CodeObject, GivesItsMetadata) {
  const std::string image = assemble("gfx950", copy);
  const CodeObject code = CodeObject::load(image);
  EXPECT_EQ(code.target(), "gfx950");
  EXPECT_EQ(code.kernel("test").ldsBytes, 4096);
  EXPECT_EQ(code.kernel("test").arguments.at(1).offset, 8);
  EXPECT_EQ(CodeObject::imageSize(image.data()), image.size());
  EXPECT_NE(code.disassemble().find("global_load_dword v2, v1, s[4:5]"), std::string::npos);
  EXPECT_TRUE(
      failsWith(ErrorKind::BadInput, "no kernel 'other'; it has test", [&] { code.kernel("other"); }));
}

TEST(CodeObject, RefusesDamageWithoutCrashing) {
  const std::string image = assemble("gfx942", copy);
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "not a code object", [] { CodeObject::load("hello"); }));
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "damaged",
                        [&] { CodeObject::load(image.substr(0, image.size() / 2)); }));
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): the same damage each time.
  int refused = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::string damaged = image;
    for (int i = 0; i < 4; ++i)
      damaged[random() % damaged.size()] = static_cast<char>(random());
    try {
      CodeObject::load(damaged);
    } catch (const Error& error) {
      refused += error.kind() == ErrorKind::BadInput;
    }
  }
  EXPECT_GT(refused, 100);
}

TEST(Launch, IsRefusedWhereHardwareWouldRefuseIt) {
  const std::string image = assemble("gfx942", copy);
  const auto refuses = [&](std::string_view cause, void (*spoil)(Launch&)) {
    Rig rig(image);
    spoil(rig.launch);
    return failsWith(ErrorKind::BadInput, cause, [&] { rig.run(); });
  };
  EXPECT_TRUE(refuses("a dimension is zero", [](Launch& launch) { launch.grid[1] = 0; }));
  EXPECT_TRUE(refuses("grid is too large", [](Launch& launch) { launch.grid[2] = 65536; }));
  EXPECT_TRUE(refuses("allows 512 threads", [](Launch& launch) { launch.block[1] = 9; }));
  EXPECT_TRUE(refuses("bytes of LDS", [](Launch& launch) { launch.dynamicLdsBytes = 61441; }));
  EXPECT_TRUE(
      refuses("takes 16 bytes", [](Launch& launch) { launch.arguments = launch.arguments.first(8); }));
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "not gfx90a", [] { Rig(assemble("gfx90a", copy)).run(); }));
}

TEST(Memory, ReachesFarPastFourGibibytesSparsely) {
  Rig rig(assemble("gfx942", copy));
  constexpr size_t bytes = size_t{1} << 37;
  auto* const far = static_cast<uint32_t*>(rig.memory.allocate("huge", bytes)) + bytes / 4 - 64;
  rig.arguments[1] = far;
  rig.run();
  EXPECT_EQ(far[63], 63);
  rig.arguments[1] = far + 1;
  EXPECT_TRUE(failsWith(ErrorKind::CheckFailed,
                        "lane 63 writes 4 bytes at offset 137438953472 of buffer 'huge'",
                        [&] { rig.run(); }));
}

TEST(Memory, TracksWhatIsWritten) {
  Rig rig(assemble("gfx942", copy));
  rig.memory.poison(rig.in + 10, 2);
  EXPECT_EQ(rig.in[10], 0xffff);
  EXPECT_TRUE(failsWith(ErrorKind::CheckFailed, "unwritten memory: lane 10", [&] { rig.run(); }));
  rig.memory.markWritten(rig.in + 10, 2);
  EXPECT_NO_THROW(rig.run());
  EXPECT_EQ(rig.out[64], 0xffffffff);
}

TEST(Memory, MapsTheCallersOwn) {
  Rig rig(assemble("gfx942", copy));
  std::array<uint32_t, 64> own{};
  rig.arguments[1] = own.data();
  rig.memory.map("own", own.data(), sizeof own, Memory::Access::ReadOnly);
  EXPECT_TRUE(failsWith(ErrorKind::CheckFailed, "'own', which is read-only", [&] { rig.run(); }));
  rig.memory.map("own", own.data(), sizeof own);
  rig.run();
  EXPECT_EQ(own[63], 63);
  rig.memory.release(own.data());
  rig.memory.release(own.data());
  EXPECT_FALSE(rig.memory.contains(own.data(), 4));
}

TEST(Schedule, RegistersStartAsNansThatVaryWithTheSeed) {
  Rig rig(assemble("gfx942", "global_store_dword v1, v9, s[6:7]"));
  std::set<uint32_t> seen;
  for (uint64_t seed = 0; seed < 4; ++seed) {
    rig.run({.scheduleSeed = seed});
    EXPECT_TRUE(std::isnan(std::bit_cast<float>(rig.out[0])));
    seen.insert(rig.out[0]);
  }
  EXPECT_GT(seen.size(), 1);
}

TEST(Schedule, FollowsTheSeedAndTheComputeUnitsButNotTheThreads) {
  const std::string image = assemble("gfx942", drawTicket);
  const auto order = [&](uint32_t threads, uint32_t workgroups, const Options& options) {
    Rig rig(image, threads, workgroups);
    rig.run(options);
    return std::vector(rig.out, rig.out + threads / 64 * workgroups);
  };
  EXPECT_TRUE(std::ranges::is_sorted(order(128, 50, {})));
  EXPECT_EQ(order(128, 50, {.scheduleSeed = 1, .threads = 1}),
            order(128, 50, {.scheduleSeed = 1, .threads = 4}));
  EXPECT_NE(order(64, 50, {.scheduleSeed = 1}), order(64, 50, {.scheduleSeed = 2}));
  EXPECT_NE(order(512, 1, {.scheduleSeed = 1}), order(512, 1, {.scheduleSeed = 2}));
  EXPECT_NE(order(64, 50, {.scheduleSeed = 1}), order(64, 50, {.scheduleSeed = 1, .computeUnits = 1}));
}

TEST(Schedule, FindsADeadlockThatOnlyFewComputeUnitsHave) {
  // The last workgroup writes out[0] and raises a flag, for which the others wait before they read it.
  const std::string image = assemble(
      "gfx942", "v_mov_b32 v2, 0; v_mov_b32 v3, 1; s_cmp_eq_u32 s2, 16; s_cbranch_scc0 poll;"
                "global_store_dword v2, v3, s[6:7]; buffer_wbl2 sc1; s_waitcnt vmcnt(0);"
                "global_store_dword v2, v3, s[4:5] sc1; s_endpgm;"
                "poll:; global_load_dword v3, v2, s[4:5] sc1; s_waitcnt vmcnt(0); v_cmp_eq_u32 vcc, 0, v3;"
                "s_cbranch_vccnz poll; buffer_inv sc1; global_load_dword v3, v2, s[6:7]");
  EXPECT_NO_THROW(Rig(image, 64, 17).run({.scheduleSeed = 3, .computeUnits = 2}));
  EXPECT_TRUE(
      failsWith(ErrorKind::CheckFailed, "deadlock", [&] { Rig(image, 64, 17).run({.computeUnits = 1}); }));
}

TEST(Schedule, ReportsProgressAndCanBeCancelled) {
  Rig rig(assemble("gfx942", "s_nop 0"), 64, 40);
  uint64_t last = 0;
  rig.run({.threads = 3, .progress = [&](uint64_t done, uint64_t total) { last = done + total; }});
  EXPECT_EQ(last, 80);
  EXPECT_THROW(rig.run({.progress = [](uint64_t, uint64_t) { throw std::range_error("stop"); }}),
               std::range_error);
}

TEST(Statistics, CountWorkAndTraffic) {
  Rig rig(assemble("gfx942",
                   copy + "; v_exp_f32 v9, v0; s_barrier; v_mfma_f32_16x16x16_f16 v[4:7], v[2:3], v[2:3], 0"),
          96);
  const Statistics counts = rig.run();
  EXPECT_EQ(counts.mfmaFlop, 2 * 8192);
  EXPECT_EQ(counts.transcendental, 2);
  EXPECT_EQ(counts.barriers, 2);
  EXPECT_EQ(counts.globalBytesRead, 96 * 4 + 2 * 4);
  EXPECT_EQ(counts.globalBytesWritten, 96 * 4);
}

TEST(Statistics, CountBankConflicts) {
  const auto conflicts = [](std::string_view target, std::string_view read, int stride) {
    const std::string fill =
        "v_lshlrev_b32 v2, 6, v0; ds_write_b128 v2, v[4:7]; ds_write_b128 v2, v[4:7] offset:16;"
        "ds_write_b128 v2, v[4:7] offset:32; ds_write_b128 v2, v[4:7] offset:48;";
    const std::string body = fmt::format("{} v_mul_u32_u24 v2, {}, v0; {}, v2", fill, stride, read);
    const Options counting{.countsBankConflicts = true};
    return Rig(assemble(target, body)).run(counting).ldsConflictCycles -
           Rig(assemble(target, fill)).run(counting).ldsConflictCycles;
  };
  EXPECT_EQ(conflicts("gfx942", "ds_read_b32 v8", 0), 0);
  EXPECT_EQ(conflicts("gfx942", "ds_read_b32 v8", 64), 2 * 15);
  EXPECT_EQ(conflicts("gfx950", "ds_read_b32 v8", 64), 15);
  EXPECT_EQ(conflicts("gfx942", "ds_read_b128 v[8:11]", 16), 0);
  EXPECT_EQ(conflicts("gfx942", "ds_read_b128 v[8:11]", 32), 8);
  EXPECT_EQ(conflicts("gfx950", "ds_read_b64 v[8:9]", 16), 2);
}

} // namespace
} // namespace samebits::emulator
