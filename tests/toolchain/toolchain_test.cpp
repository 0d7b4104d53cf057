#include "codegen/toolchain/kernel_compiler.h"
#include "codegen/toolchain/workarounds.h"
#include "tests/expect_error.h"

#include <algorithm>

namespace samebits {
namespace {

const Toolchain faulty{.name = "hiprtc", .path = FAULTY_HIPRTC};

std::string kernelNamed(const std::string& name) {
  return "extern \"C\" __attribute__((global)) void " + name + "(float* x) { x[0] = x[1] * x[2] + x[3]; }";
}

bool holds(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

TEST(Toolchain, CompilesEachSourceToTheSameBytesEveryTime) {
  const std::vector<std::string> names{"first_kernel", "second_kernel", "third_kernel"};
  const std::vector sources{kernelNamed(names[0]), kernelNamed(names[1]), kernelNamed(names[2])};
  for (const char* toolchain : {"hiprtc", "clang"}) {
    for (const char* target : {"gfx942", "gfx950"}) {
      KernelCompiler compiler(target, findToolchains(target, toolchain));
      EXPECT_TRUE(compiler.description().starts_with(toolchain));
      const std::vector<std::string> objects = compiler.compile(sources);
      for (size_t i = 0; i < names.size(); ++i) {
        EXPECT_TRUE(objects[i].starts_with("\177ELF"));
        EXPECT_TRUE(holds(objects[i], names[i]) && holds(objects[i], target));
      }
      EXPECT_TRUE(compiler.compile({sources[1]})[0] == objects[1]) << toolchain << " " << target;
    }
  }
}

TEST(Toolchain, NvrtcGivesCubins) {
  const std::vector<Toolchain> found = findToolchains("sm_90");
  if (found.empty())
    GTEST_SKIP() << "CUDA is optional, and this machine has no NVRTC";
  const std::string object = KernelCompiler("sm_90", found).compile({kernelNamed("on_hopper")})[0];
  EXPECT_TRUE(object.starts_with("\177ELF") && holds(object, "on_hopper"));
}

TEST(Toolchain, ReportsTheCompilersLog) {
  for (const char* toolchain : {"hiprtc", "clang"}) {
    KernelCompiler compiler("gfx942", findToolchains("gfx942", toolchain));
    EXPECT_TRUE(failsWith(ErrorKind::Unavailable, "undeclared identifier 'missing'",
                          [&] { compiler.compile({"int x = missing;"}); }));
  }
}

TEST(Toolchain, TurnsACrashOrAnExitIntoAnErrorAndRecovers) {
  KernelCompiler compiler("gfx942", {faulty});
  EXPECT_TRUE(
      failsWith(ErrorKind::Unavailable, "crashed (Segmentation", [&] { compiler.compile({"crash"}); }));
  EXPECT_TRUE(failsWith(ErrorKind::Unavailable, "exited with status 7", [&] { compiler.compile({"exit"}); }));
  EXPECT_FALSE(compiler.compile({"fine"})[0].empty());
}

TEST(Toolchain, FallsBackToPlainOptionsAndKeepsTheWorkarounds) {
  KernelCompiler compiler("gfx950", {faulty});
  EXPECT_EQ(compiler.description(), "hiprtc (LLVM 23.0.1), untried");
  const std::string options = compiler.compile({"fine"})[0];
  EXPECT_TRUE(holds(options, "-ffp-contract=off") && holds(options, "-packed-fp32-ops"));
  EXPECT_FALSE(holds(options, "-nogpuinc"));
}

TEST(Toolchain, SaysWhyACandidateWasPassedOver) {
  const Toolchain absent{.name = "hiprtc", .path = "/nowhere/libhiprtc.so"};
  EXPECT_TRUE(holds(KernelCompiler("gfx942", {absent, faulty}).rejections().at(0), "/nowhere/libhiprtc.so"));
  EXPECT_TRUE(failsWith(ErrorKind::Unavailable, "ROCM_PATH", [&] { KernelCompiler("gfx942", {absent}); }));
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "hiprtc or clang", [] { findToolchains("gfx942", "nvrtc"); }));
}

TEST(Workarounds, DependOnTargetAndVersion) {
  const auto applies = [](std::string_view name, std::string_view target, int version) {
    return std::ranges::count(workaroundsFor(target, version), name, &Workaround::name) == 1;
  };
  EXPECT_TRUE(applies("no-packed-f32", "gfx950", 30));
  EXPECT_FALSE(applies("no-packed-f32", "gfx942", 21));
  EXPECT_TRUE(applies("wait-for-loads-to-lds", "gfx942", 21));
  EXPECT_FALSE(applies("wait-for-loads-to-lds", "gfx942", 22));
}

} // namespace
} // namespace samebits
