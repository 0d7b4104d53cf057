// Each case is a sound kernel in which one part, between < and >, can be dropped to plant a fault.
#include "codegen/audit/audit.h"
#include "codegen/audit/repair.h"
#include "driver/audited_objects.h"
#include "tests/emulator/rig.h"
#include "tests/expect_error.h"

#include <optional>

namespace samebits::emulator {
namespace {

struct Planted {
  std::string name;
  std::string body;
  std::string fault;
  std::optional<FindingKind> finding;
  uint32_t workgroups = 1;
  std::string target = "gfx942";

  std::string build(bool withFault) const {
    const size_t open = body.find('<');
    const size_t close = body.find('>');
    const std::string part = withFault ? "" : body.substr(open + 1, close - open - 1);
    return assemble(target, body.substr(0, open) + ";" + part + ";" + body.substr(close + 1));
  }
};

const std::string otherWave = "v_xor_b32 v2, 0x100, v1;";
const std::string resource = "s_mov_b64 s[8:9], s[6:7]; s_mov_b32 s10, -1; s_mov_b32 s11, 0x20000;";
const std::string mfma = "v_mfma_f32_32x32x8_bf16 v[16:31], v[2:3], v[4:5], 0;";
const std::string loadToLds =
    "v_readfirstlane_b32 s8, v1; s_mov_b32 m0, s8; s_nop 0; global_load_lds_dword v1, s[4:5];";
constexpr auto missingWait = FindingKind::MissingWait;
constexpr auto missingStates = FindingKind::MissingWaitStates;

const Planted planted[] = {
    {"BarrierAfterLdsWrite",
     otherWave + "ds_write_b32 v1, v0; s_waitcnt lgkmcnt(0) <s_barrier> ds_read_b32 v3, v2",
     "reads LDS offset"},
    {"BarrierAfterLdsRead",
     otherWave +
         "ds_write_b32 v1, v0; s_waitcnt lgkmcnt(0); s_barrier; ds_read_b32 v3, v2; s_waitcnt lgkmcnt(0)"
         "<s_barrier> ds_write_b32 v1, v2",
     "LDS race"},
    {"BarrierAfterLdsAtomic",
     "v_mov_b32 v2, 0; ds_write_b32 v2, v2; s_waitcnt lgkmcnt(0); s_barrier; ds_add_u32 v2, v0; s_waitcnt "
     "lgkmcnt(0)"
     "<s_barrier> ds_read_b32 v3, v2",
     "LDS race"},
    {"WaitBeforeBarrier",
     otherWave + "ds_write_b32 v1, v0 <s_waitcnt lgkmcnt(0)> s_barrier; ds_read_b32 v3, v2",
     "with no wait and barrier between", missingWait},
    {"WaitBeforeBarrierAndOverwrite",
     otherWave + "ds_write_b32 v1, v0 <s_waitcnt lgkmcnt(0)> s_barrier; ds_write_b32 v2, v0", "LDS race",
     missingWait},
    {"WaitForLoadToLds", otherWave + loadToLds + "<s_waitcnt vmcnt(0)> s_barrier; ds_read_b32 v3, v2",
     "has waited for its load to there", missingWait},
    {"LdsWrite", "<ds_write_b32 v1, v0> ds_read_b32 v3, v1", "unwritten memory: lane 0 reads LDS"},
    {"GlobalWrite", "<global_store_dword v1, v0, s[6:7]> global_load_dword v2, v1, s[6:7]",
     "of buffer 'out', which nothing has written"},
    {"BarrierAfterGlobalWrite",
     otherWave +
         "global_store_dword v1, v2, s[4:5]; s_waitcnt vmcnt(0) <s_barrier> global_load_dword v3, v2, s[4:5]",
     "global race"},
    {"OwnPlaceForEachWorkgroup",
     "v_mov_b32 v2, s2 <v_lshl_add_u32 v1, s2, 9, v1> global_store_dword v1, v2, s[6:7]", "global race",
     std::nullopt, 2},
    {"BoundOnAddress", "v_add_u32 v2, 16380, v1 <v_min_u32 v2, 16380, v2> global_load_dword v3, v2, s[4:5]",
     "of buffer 'in', which has 16384 bytes"},
    {"BoundOnLdsAddress", "v_add_u32 v2, 4096, v1 <v_mov_b32 v2, v1> ds_write_b32 v2, v0",
     "of LDS, which has 4096"},
    {"BoundOnScratchAddress", "<v_mov_b32 v1, 12> scratch_store_dword v1, v0, off",
     "of its scratch, which has 16"},
    {"WaitForLoad", "global_load_dword v2, v1, s[4:5] <s_waitcnt vmcnt(0)> v_mov_b32 v3, v2",
     "missing wait: it uses v2", missingWait},
    {"WaitForTheLaterLoad",
     "global_load_dword v2, v1, s[4:5]; global_load_dword v3, v1, s[4:5]; s_waitcnt vmcnt(1); v_mov_b32 v4, "
     "v2"
     "<s_waitcnt vmcnt(0)> v_mov_b32 v3, 0",
     "missing wait: it uses v3", missingWait},
    {"WaitForAllScalarLoads",
     "s_load_dword s8, s[4:5], 0; s_load_dword s9, s[4:5], 4; s_waitcnt lgkmcnt(1) <s_waitcnt lgkmcnt(0)> "
     "s_mov_b32 s3, s8",
     "missing wait: it uses s8", missingWait},
    {"WaitAcrossBackEdge",
     "s_mov_b32 s8, 0; again:; v_mov_b32 v3, v2; global_load_dword v2, v1, s[4:5] <s_waitcnt vmcnt(0)>"
     "s_add_u32 s8, s8, 1; s_cmp_lt_u32 s8, 2; s_cbranch_scc1 again",
     "missing wait: it uses v2", missingWait},
    {"StatesAfterMfma", mfma + "s_nop 9 <s_nop 0> v_mov_b32 v6, v31", "needs 11 but has 10", missingStates},
    {"StatesAfterMfmaOnCdna4", mfma + "s_nop 10 <s_nop 0> v_mov_b32 v6, v31", "needs 12 but has 11",
     missingStates, 1, "gfx950"},
    {"StatesAcrossTakenBranch", mfma + "s_nop 7 <s_nop 0> s_branch past; s_nop 15; past:; v_mov_b32 v6, v31",
     "needs 11 but has 10", missingStates},
    {"StatesBeforeMfma", "v_mov_b32 v2, 0; s_nop 0 <s_nop 0>" + mfma, "an MFMA reads a vector result",
     missingStates},
    {"StatesBetweenOpcodes",
     "v_mfma_f32_16x16x32_bf16 v[16:19], v[4:7], v[4:7], 0 <s_nop 4>"
     "v_mfma_f32_16x16x16_bf16 v[16:19], v[4:5], v[4:5], v[16:19]",
     "different opcodes share an accumulator", missingStates, 1, "gfx950"},
    {"StatesAfterWideStore",
     resource + "v_lshlrev_b32 v2, 4, v0; buffer_store_dwordx4 v[4:7], v2, s[8:11], s2 offen <s_nop 0> "
                "v_mov_b32 v5, 0",
     "overwrites the data of a wide store", missingStates},
    {"StatesAfterExponential", "v_exp_f32 v2, v0 <s_nop 0> v_add_f32 v3, v2, v2", "transcendental result",
     missingStates},
    {"StatesBeforeDpp", "v_mov_b32 v2, 0 <s_nop 1> v_mov_b32_dpp v3, v2 row_shr:1", "lane exchange",
     missingStates},
    {"JumpOverUnknownInstruction",
     "<s_branch past> v_cvt_pk_fp8_f32 v2, v0, v0; past:", "does not know this instruction"},
};

class PlantedFault : public testing::TestWithParam<size_t> {};

TEST_P(PlantedFault, IsCaughtAndTheSoundKernelIsNot) {
  const Planted& test = planted[GetParam()];
  const std::string sound = test.build(false);
  const std::string faulty = test.build(true);
  for (const uint64_t seed : {0, 1, 2}) {
    const Options options{.scheduleSeed = seed, .threads = 1};
    EXPECT_NO_THROW(Rig(sound, 128, test.workgroups).run(options));
    EXPECT_TRUE(failsWith(ErrorKind::CheckFailed, test.fault,
                          [&] { Rig(faulty, 128, test.workgroups).run(options); }));
  }
  EXPECT_TRUE(auditCodeObject(sound).empty());
  const std::vector<Finding> findings = auditCodeObject(faulty);
  EXPECT_EQ(findings.empty() ? std::nullopt : std::optional(findings[0].kind), test.finding);
}

INSTANTIATE_TEST_SUITE_P(Dropped, PlantedFault, testing::Range<size_t>(0, std::size(planted)),
                         [](const auto& info) { return planted[info.param].name; });

TEST(Fault, NamesKernelInstructionAndBuffer) {
  Rig rig(assemble("gfx942", "global_store_dword v1, v0, s[6:7] offset:-4"));
  for (const char* part : {"kernel test, at 0x", "`global_store_dword v1, v0, s[6:7] offset:-4`",
                           "lane 0 writes 4 bytes at offset -4 of buffer 'out'"})
    EXPECT_TRUE(failsWith(ErrorKind::CheckFailed, part, [&] { rig.run({.checks = false}); }));
}

TEST(Audit, FindsFloatAtomicsButNotIntegerOnes) {
  for (const char* target : {"gfx90a", "gfx942", "gfx950"}) {
    const auto findings = auditCodeObject(assemble(
        target, "global_atomic_add v1, v0, s[6:7]; global_atomic_add_f32 v1, v0, s[6:7]; ds_add_u32 v1, v0;"
                "global_atomic_pk_add_f16 v1, v0, s[6:7]; ds_add_f32 v1, v0; ds_max_f32 v1, v0"));
    ASSERT_EQ(findings.size(), 3) << target;
    EXPECT_EQ(findings[0].kind, FindingKind::FloatAtomic);
    EXPECT_EQ(findings[0].kernel, "test");
    EXPECT_EQ(findings[0].instruction, "global_atomic_add_f32 v1, v0, s[6:7]");
    EXPECT_EQ(findings[1].address, findings[0].address + 16);
  }
}

TEST(Audit, FindsAFloatAdditionMadeOfCompareAndSwap) {
  const auto findings = [](const std::string& addition) {
    return auditCodeObject(
        assemble("gfx942", "again:;" + addition +
                               " v2, v3, v0;"
                               "global_atomic_cmpswap v4, v1, v[2:3], s[6:7] sc0; s_waitcnt vmcnt(0);"
                               "v_cmp_ne_u32 vcc, v3, v4; v_mov_b32 v3, v4; s_cbranch_vccnz again"));
  };
  EXPECT_TRUE(findings("v_add_u32").empty());
  EXPECT_EQ(findings("v_add_f32").at(0).kind, FindingKind::FloatAtomic);
}

TEST(Audit, FindsPackedF32OnGfx950Only) {
  const std::string body = "v_pk_mul_f32 v[2:3], v[4:5], v[6:7]; v_pk_mul_f16 v2, v4, v6";
  EXPECT_TRUE(auditCodeObject(assemble("gfx942", body)).empty());
  const auto findings = auditCodeObject(assemble("gfx950", body));
  ASSERT_EQ(findings.size(), 1);
  EXPECT_EQ(findings[0].kind, FindingKind::PackedF32);
  EXPECT_NE(describe(findings[0]).find("llvm-project/issues/206825"), std::string::npos);
}

TEST(Repair, LengthensOnlyANopThatLiesOnEveryPath) {
  // The product needs 11 wait states, and the taken branch gives it one.
  const auto kernel = [](const char* before, const char* skipped, const char* after) {
    return assemble(
        "gfx942", fmt::format("v_mfma_f32_32x32x8_bf16 v[16:31], v[2:3], v[4:5], 0; {}; s_cbranch_scc0 join;"
                              "{}; join: {}; v_mov_b32 v6, v16",
                              before, skipped, after));
  };
  EXPECT_EQ(addMissingWaitStates(kernel("", "s_nop 1", "s_nop 7")), kernel("", "s_nop 1", "s_nop 9"));
  EXPECT_EQ(addMissingWaitStates(kernel("s_nop 0", "s_nop 1", "")), kernel("s_nop 9", "s_nop 1", ""));
  EXPECT_TRUE(auditCodeObject(kernel("", "s_nop 1", "s_nop 9")).empty());
  const std::string beyondRepair = kernel("", "s_nop 1", "");
  EXPECT_EQ(addMissingWaitStates(beyondRepair), beyondRepair);
  EXPECT_FALSE(auditCodeObject(beyondRepair).empty());
}

/// Half of the lanes take a branch. Then all should copy their numbers, and store them.
std::string joining(std::string_view join) {
  return assemble(
      "gfx950", fmt::format("v_cmp_gt_u32 vcc, 32, v0; s_and_saveexec_b64 s[8:9], vcc; s_cbranch_execz join;"
                            "v_mov_b32 v3, 1; join: {}; global_store_dword v1, v2, s[6:7]",
                            join));
}

TEST(Repair, RestoresTheMaskAheadOfCopies) {
  const std::string faulty =
      joining("v_mov_b32 v2, v0; s_mov_b64 s[10:11], s[8:9]; s_or_b64 exec, exec, s[10:11]");
  ASSERT_EQ(auditCodeObject(faulty).size(), 1);
  EXPECT_EQ(auditCodeObject(faulty)[0].kind, FindingKind::MaskedCopy);
  const std::string repaired = unmaskCopies(faulty);
  EXPECT_EQ(repaired, joining("s_mov_b64 s[10:11], s[8:9]; s_or_b64 exec, exec, s[10:11]; v_mov_b32 v2, v0"));
  EXPECT_TRUE(auditCodeObject(repaired).empty());
  for (const std::string& object : {faulty, repaired}) {
    Rig rig(object);
    rig.run({.checks = false});
    EXPECT_EQ(rig.out[40] == 40, object == repaired);
  }
}

TEST(Repair, LeavesACopyThatTheRestoreCannotPass) {
  const std::string faulty =
      joining("v_mov_b32 v2, s10; s_mov_b64 s[10:11], s[8:9]; s_or_b64 exec, exec, s[10:11]");
  EXPECT_EQ(unmaskCopies(faulty), faulty);
  EXPECT_FALSE(auditCodeObject(faulty).empty());
}

TEST(Repair, CompilesAgainWithPaddingIfThereIsNoNop) {
  // LLVM sees no hazard inside assembly.
  const std::string source = R"(extern "C" __attribute__((global)) void test() {
    asm volatile("v_mfma_f32_32x32x8_bf16 v[16:31], v[2:3], v[4:5], 0");
    asm volatile("v_mov_b32 v6, v16");
  })";
  for (const char* toolchain : {"hiprtc", "clang"}) {
    KernelCompiler compiler("gfx942", findToolchains("gfx942", toolchain));
    const AuditedObjects audited = compileAndAudit(compiler, {source}, {.target = "gfx942"});
    EXPECT_TRUE(audited.findings.empty() && auditCodeObject(audited.objects[0]).empty()) << toolchain;
    EXPECT_EQ(audited.notes.size(), 1) << toolchain;
    EXPECT_FALSE(auditCodeObject(compiler.compile({source})[0]).empty()) << toolchain;
  }
}

TEST(Audit, AllowsALoadToLdsThatALaterBarrierPublishes) {
  const std::string body =
      loadToLds + "s_barrier; ds_read_b32 v3, v1 offset:1024; s_waitcnt vmcnt(0); s_barrier";
  EXPECT_TRUE(auditCodeObject(assemble("gfx942", body)).empty());
}

} // namespace
} // namespace samebits::emulator
