#include "codegen/toolchain/kernel_compiler.h"

#include "codegen/toolchain/process.h"
#include "codegen/toolchain/tried_toolchains.h"
#include "codegen/toolchain/workarounds.h"
#include "support/classic_locale.h"
#include "support/interrupt.h"
#include "support/targets.h"

#include <atomic>
#include <mutex>
#include <sched.h>
#include <thread>

namespace samebits::inline codegen {
namespace {

using Options = std::vector<std::string>;

/// The kernel's name carries the compiler's version out in the code object.
constexpr std::string_view versionMark = "samebits_version_";
constexpr std::string_view probeSource = R"(
#define PASTE(a, b, c) samebits_version_##a##_##b##_##c
#define NAME(a, b, c) PASTE(a, b, c)
#ifdef __CUDACC_RTC__
extern "C" __global__ void NAME(__CUDACC_VER_MAJOR__, __CUDACC_VER_MINOR__, __CUDACC_VER_BUILD__)() {}
#else
extern "C" __attribute__((global)) void NAME(__clang_major__, __clang_minor__, __clang_patchlevel__)() {}
#endif
)";

std::string versionIn(std::string_view object) {
  const size_t mark = object.find(versionMark);
  if (mark == std::string_view::npos)
    fail(ErrorKind::Unavailable, "its code object lacks the kernel that it was given");
  object.remove_prefix(mark + versionMark.size());
  std::string version(object.substr(0, object.find_first_not_of("0123456789_")));
  std::ranges::replace(version, '_', '.');
  return version;
}

/// The sets of options to try, the fastest first. None lets the compiler fuse a multiply and an add.
std::vector<Options> optionSets(const Toolchain& toolchain, const std::string& target) {
  if (toolchain.name == "nvrtc")
    return {{"--gpu-architecture=" + target + "a", "--std=c++17", "--fmad=false", "--disable-warnings"}};
  // The vectoriser would undo the order that the passes gave to a loop's instructions. Unless it counts a
  // function as huge, CodeGenPrepare starts a block again after each change, which is quadratic in a long
  // mod.
  const Options plain{"--offload-arch=" + target, "-std=c++17",      "-O3",    "-fno-slp-vectorize",
                      "-ffp-contract=off",        "-fuse-cuid=none", "-mllvm", "-cgpp-huge-func=0"};
  Options lean = plain;
  lean.insert(lean.end(), {"-nogpuinc", "-nogpulib"});
  if (toolchain.name == "clang")
    return {lean};
  // Parsing hiprtc's built-in header takes longer than a small kernel does.
  lean.emplace_back("--hiprtc-no-builtin-header");
  return {lean, plain};
}

} // namespace

size_t usableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

KernelCompiler::KernelCompiler(std::string_view target, const std::vector<Toolchain>& candidates)
    : target(target) {
  // Without it no toolchain can run, and none is to blame.
  workerProgram();
  for (const Toolchain& candidate : candidates) {
    try {
      probe(candidate);
      return;
    } catch (const Error& error) {
      passedOver.push_back(
          fmt::format("{} cannot compile for {}: {}", candidate.path.string(), target, error.what()));
    }
  }
  const std::string problem = candidates.empty() ? "" : describeHostProblem();
  std::string message = problem.empty()
                            ? fmt::format("no toolchain for {}: {}", target, installAdvice(target))
                            : fmt::format("cannot compile for {}: {}", target, problem);
  for (const std::string& rejection : passedOver)
    message += "\n  " + rejection;
  throw Error(ErrorKind::Unavailable, message);
}

void KernelCompiler::probe(const Toolchain& candidate) {
  auto driver = std::make_unique<ToolchainDriver>(candidate);
  const std::vector<Options> sets = optionSets(candidate, target);
  std::string version;
  for (const Options& set : sets) {
    try {
      version = versionIn(driver->compile(std::string(probeSource), set));
      options = set;
      break;
    } catch (const Error&) {
      if (&set == &sets.back())
        throw;
    }
  }
  toolchain = candidate;
  majorVersion = static_cast<int>(std::strtol(version.c_str(), nullptr, 10));
  const std::string release = releaseOf(toolchain.path);
  summary = toolchain.name == "hiprtc"
                ? fmt::format("hiprtc{}{} (LLVM {})", release.empty() ? "" : " ", release, version)
                : fmt::format("{} {}", toolchain.name, version);
  tried = howTried(summary);
  if (tried.empty())
    summary += ", untried";
  for (const Workaround& workaround : workaroundsFor(target, majorVersion))
    options.insert(options.end(), workaround.options.begin(), workaround.options.end());
  drivers.push_back(std::move(driver));
}

std::string KernelCompiler::compilePadded(const std::string& source) const {
  Options padded = options;
  padded.insert(padded.end(), {"-mllvm", "-amdgpu-snop-padding=1"});
  // LLVM's own options last as long as the process, so this takes a worker of its own.
  return ToolchainDriver(toolchain).compile(source, padded);
}

std::vector<std::string> KernelCompiler::compile(const std::vector<std::string>& sources) {
  const size_t width = std::min(sources.size(), usableCores());
  while (drivers.size() < width)
    drivers.push_back(std::make_unique<ToolchainDriver>(toolchain));
  std::vector<std::string> objects(sources.size());
  // Each driver starts on the source of its own number, so the one that is warm gets the costliest.
  std::atomic<size_t> next = width;
  // The first failure stops the others, so that it is reported at once.
  StopFlag stop;
  std::once_flag failed;
  std::exception_ptr failure;
  const auto work = [&](size_t driver) {
    const Watching watching(&stop);
    const ClassicLocale locale;
    try {
      for (size_t i = driver; i < sources.size(); i = next++)
        objects[i] = drivers[driver]->compile(sources[i], options);
    } catch (...) {
      std::call_once(failed, [&] { failure = std::current_exception(); });
      stop.raise();
    }
  };
  {
    std::vector<std::jthread> threads(width);
    for (size_t driver = 0; driver < width; ++driver)
      threads[driver] = std::jthread(work, driver);
  }
  try {
    if (failure)
      std::rethrow_exception(failure);
  } catch (const Error& error) {
    const std::string problem = describeHostProblem();
    fail(error.kind(), "{} failed to compile for {}: {}{}", summary, target,
         problem.empty() ? "" : problem + "\n  ", error.what());
  }
  return objects;
}

} // namespace samebits::inline codegen
