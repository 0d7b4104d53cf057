// Faults planted in the machine code of samebits' own attention kernels.
#include "bench/emulated/assemble.h"
#include "codegen/audit/audit.h"
#include "driver/compile.h"
#include "emulator/isa/object_file.h"
#include "frontend/parse.h"
#include "runtime/device/emulated_device.h"
#include "runtime/launch/staged_run.h"
#include "runtime/made_up.h"
#include "tests/expect_error.h"

#include <algorithm>

namespace samebits::emulator {
namespace {

/// Whether the audit has a finding of this kind, and the pipeline would therefore refuse the program.
bool finds(FindingKind kind, const CompiledProgram& program) {
  const auto holdsIt = [&](const std::string& object) {
    return std::ranges::count(auditCodeObject(object), kind, &Finding::kind) > 0;
  };
  return std::ranges::any_of(program.objects, holdsIt) &&
         failsWith(ErrorKind::CheckFailed, "fails the audit", [&] { auditProgram(program); });
}

class OwnKernels : public testing::TestWithParam<std::string> {
protected:
  /// The program with each instruction that `isChosen` accepts replaced by `text`, or by no-ops.
  std::shared_ptr<CompiledProgram> replacing(bool (*isChosen)(const Instruction&),
                                             const std::string& text = "s_nop 0") {
    const ObjectFile donor = readObjectFile(assemble(GetParam(), text));
    const Instruction& last = donor.code[donor.code.size() - 2];
    const std::string replacement = donor.image.substr(last.address, last.bytes);
    auto program = std::make_shared<CompiledProgram>(*sound);
    for (std::string& image : program->objects) {
      const ObjectFile object = readObjectFile(image);
      const uint64_t start = object.code.front().address;
      const size_t place = image.find(object.image.substr(start, 256));
      for (const Instruction& in : object.code)
        for (size_t at = 0; isChosen(in) && at + replacement.size() <= in.bytes; at += replacement.size())
          image.replace(place + in.address - start + at, replacement.size(), replacement);
    }
    return program;
  }

  /// Goes around the engine, which would audit the program first.
  void run(std::shared_ptr<const CompiledProgram> program) {
    const auto device =
        std::make_shared<EmulatedDevice>(GetParam(), EmulatorSettings{.options = {.scheduleSeed = 1}});
    runOnDevice(Executable(graph, std::move(program), device),
                completeInputs(graph, {}, {.sizes = {{"B", 1}}}), false);
  }

  const Graph graph = loadGraph(SAMEBITS_SOURCE_DIR "/examples/causal.json");
  const std::shared_ptr<const CompiledProgram> sound =
      compile(graph, {.target = GetParam(), .useCache = false}).compiled;
};

TEST_P(OwnKernels, PlantedFaultsAreCaught) {
  constexpr auto failed = ErrorKind::CheckFailed;
  EXPECT_NO_THROW(run(sound));

  const auto noBarriers = replacing([](const Instruction& in) { return in.is("s_barrier"); });
  EXPECT_TRUE(failsWith(failed, "LDS", [&] { run(noBarriers); }));

  const auto noWaits = replacing(
      [](const Instruction& in) { return in.is("s_waitcnt") && in.text.find("vmcnt") != std::string::npos; });
  EXPECT_TRUE(failsWith(failed, "wait", [&] { run(noWaits); }));
  EXPECT_TRUE(finds(FindingKind::MissingWait, *noWaits));

  const auto shortNops = replacing([](const Instruction& in) { return in.is("s_nop"); });
  EXPECT_TRUE(failsWith(failed, "missing wait states", [&] { run(shortNops); }));
  EXPECT_TRUE(finds(FindingKind::MissingWaitStates, *shortNops));

  const auto atomics =
      replacing([](const Instruction& in) { return in.unit == Unit::VectorMemory && in.mentions("_store_"); },
                "global_atomic_add_f32 v[0:1], v0, off");
  EXPECT_TRUE(finds(FindingKind::FloatAtomic, *atomics));

  if (GetParam() == "gfx950") {
    const auto packed = replacing([](const Instruction& in) { return in.unit == Unit::Matrix; },
                                  "v_pk_mul_f32 v[0:1], v[0:1], v[0:1]");
    EXPECT_TRUE(finds(FindingKind::PackedF32, *packed));
  }
}

INSTANTIATE_TEST_SUITE_P(Each, OwnKernels, testing::Values("gfx942", "gfx950"));

} // namespace
} // namespace samebits::emulator
