// Faults planted in the code objects of real kernels, which the emulator and the audit must catch.

#include "codegen/audit/audit.h"
#include "tests/expect_error.h"
#include "tests/kernels/harness.h"

#include <cstring>

namespace samebits {
namespace {

// Instruction words of CDNA 3 and 4.
constexpr uint32_t noOperation = 0xbf800000;
constexpr uint32_t barrier = 0xbf8a0000;
constexpr uint32_t waitCount = 0xbf8c0000; ///< The counts are in the low half.
constexpr uint32_t mfma32x32x16Bf16 = 0xd3b70000;
constexpr std::array<uint32_t, 2> packedMultiply{0xd3b14000, 0x18020502};

class Planted : public KernelTest {
protected:
  /// The causal program, with `replacement` over each word whose high half is that of `opcode`.
  static std::shared_ptr<CompiledProgram> replacing(uint32_t opcode, std::span<const uint32_t> replacement) {
    auto program = std::make_shared<CompiledProgram>(*programOf(causalGraph(), withGradients));
    for (std::string& object : program->objects)
      for (size_t at = 0; at + replacement.size_bytes() <= object.size(); at += sizeof opcode) {
        uint32_t word = 0;
        std::memcpy(&word, &object[at], sizeof word);
        if (word >> 16 == opcode >> 16)
          std::memcpy(&object[at], replacement.data(), replacement.size_bytes());
      }
    return program;
  }

  static void emulate(std::shared_ptr<const CompiledProgram> program) {
    const Executable executable(causalGraph(), std::move(program),
                                std::make_shared<EmulatedDevice>(GetParam()));
    runOnDevice(executable, causalInputs(1, 1, 1, 200, 200), forwardOnly);
  }
};
ON_AMD_TARGETS(Planted);

TEST_P(Planted, NothingIsFoundInTheKernelsAsTheyAre) {
  const auto program = replacing(noOperation, {});
  EXPECT_NO_THROW(auditProgram(*program));
  EXPECT_NO_THROW(emulate(program));
}

TEST_P(Planted, ADroppedBarrierIsARace) {
  EXPECT_TRUE(
      failsWith(ErrorKind::CheckFailed, "LDS", [] { emulate(replacing(barrier, {&noOperation, 1})); }));
}

TEST_P(Planted, ADroppedWaitIsCaughtRunningAndStanding) {
  const auto program = replacing(waitCount, {&noOperation, 1});
  EXPECT_TRUE(failsWith(ErrorKind::CheckFailed, "s_waitcnt", [&] { emulate(program); }));
  EXPECT_TRUE(failsWith(ErrorKind::CheckFailed, "s_waitcnt", [&] { auditProgram(*program); }));
}

TEST_P(Planted, AFloatAtomicPassesOnlyWhenFast) {
  CompiledProgram program = *programOf(causalGraph(), withGradients, /*fast=*/true);
  EXPECT_NO_THROW(auditProgram(program));
  program.program.deterministic = true;
  EXPECT_TRUE(failsWith(ErrorKind::CheckFailed, "atomic_add_f32", [&] { auditProgram(program); }));
}

using PlantedOnGfx950 = Planted;
INSTANTIATE_TEST_SUITE_P(, PlantedOnGfx950, testing::Values("gfx950"));

TEST_P(PlantedOnGfx950, APackedMultiplyFailsTheAudit) {
  int packed = 0;
  const auto program = replacing(mfma32x32x16Bf16, packedMultiply);
  for (const std::string& object : program->objects)
    for (const Finding& finding : auditCodeObject(object))
      packed += finding.kind == FindingKind::PackedF32 && finding.instruction.starts_with("v_pk_mul_f32");
  EXPECT_GT(packed, 0);
  EXPECT_TRUE(failsWith(ErrorKind::CheckFailed, "fails the audit", [&] { auditProgram(*program); }));
}

} // namespace
} // namespace samebits
