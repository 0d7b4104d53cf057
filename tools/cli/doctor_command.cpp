#include "codegen/toolchain/kernel_compiler.h"
#include "codegen/toolchain/tried_toolchains.h"
#include "codegen/toolchain/workarounds.h"
#include "driver/cache.h"
#include "runtime/device/gpu.h"
#include "support/targets.h"
#include "tools/cli/report.h"

#include <unistd.h>

namespace samebits::cli {
namespace {

std::string indented(std::string text) {
  for (size_t at = 0; (at = text.find('\n', at)) != std::string::npos; ++at)
    text.insert(at + 1, "  ");
  return text;
}

void reportGpus(Report& report) {
  std::vector<Json> gpus;
  std::vector<std::string> problems;
  report.line("GPUs");
  for (const Vendor vendor : {Vendor::Amd, Vendor::Nvidia}) {
    const char* maker = vendor == Vendor::Amd ? "AMD" : "NVIDIA";
    try {
      for (int index = 0; index < countGpus(vendor); ++index) {
        const DeviceInfo info = openGpu(vendor, index)->info();
        report.line("  {} {}: {}, {}, {} compute units{}; {}", maker, index, info.name, info.target,
                    info.computeUnits, isKnownTarget(info.target) ? "" : " (not a target of samebits)",
                    info.runtime);
        gpus.push_back(Json::object({{"index", index},
                                     {"name", info.name},
                                     {"target", info.target},
                                     {"compute_units", info.computeUnits},
                                     {"runtime", info.runtime}}));
      }
    } catch (const Error& error) {
      report.line("  {}: none: {}", maker, indented(problems.emplace_back(error.what())));
    }
  }
  if (gpus.empty())
    report.line("  Without one, run uses eager, and check and bench the emulator.");
  report.set("gpus", gpus);
  report.set("gpu_problems", problems);
}

/// Returns whether any toolchain works.
bool reportToolchains(std::string_view target, Report& report, std::vector<Json>& entries) {
  bool anyWorks = false;
  bool libraryWorks = false;
  for (const Toolchain& toolchain : findToolchains(target)) {
    Json::Members entry{{"target", target}, {"name", toolchain.name}, {"path", toolchain.path.string()}};
    try {
      if (!toolchain.whyNotLoadable.empty())
        throw Error(ErrorKind::Unavailable, toolchain.whyNotLoadable);
      const KernelCompiler compiler(target, {toolchain});
      report.line("  {}: {}{}, {}", target, anyWorks ? "also " : "", compiler.description(),
                  toolchain.path.string());
      const std::string_view how = compiler.howItWasTried();
      report.line("    {}", how.empty() ? std::string(untriedAdvice(target)) : fmt::format("tried: {}", how));
      std::vector<std::string_view> names;
      for (const Workaround& workaround : workaroundsFor(target, compiler.compilerVersion())) {
        names.push_back(workaround.name);
        if (!anyWorks)
          report.line("    {}: {} ({})", workaround.name, workaround.remedy, workaround.source);
      }
      entry.insert(entry.end(), {{"works", true},
                                 {"version", compiler.description()},
                                 {"tried", !how.empty()},
                                 {"workarounds", names}});
      anyWorks = true;
      libraryWorks |= toolchain.name != "clang";
    } catch (const Error& error) {
      report.line("  {}", indented(error.what()));
      entry.insert(entry.end(), {{"works", false}, {"problem", error.what()}});
    }
    entries.push_back(Json::object(entry));
  }
  if (!libraryWorks)
    report.line("  {}: {} is missing: {}", target, isAmdTarget(target) ? "hiprtc" : "NVRTC",
                installAdvice(target));
  return anyWorks;
}

void reportCache(Report& report) {
  const std::optional<DiskCache> cache = DiskCache::fromEnvironment();
  report.set("cache", cache ? Json(cache->folder().string()) : Json());
  if (!cache)
    return report.line("Cache: off");
  std::error_code ignored;
  std::filesystem::create_directories(cache->folder(), ignored);
  const bool writable = access((cache->folder() / ".").c_str(), W_OK) == 0;
  report.line("Cache: {}{}", cache->folder().string(),
              writable ? "" : " (cannot be written; set SAMEBITS_CACHE_DIR)");
}

} // namespace

int doctorCommand(const Options& options) {
  if (!options.target.empty())
    requireKnownTarget(options.target);
  Report report(options);
  report.line("samebits {}, numerics version {}", SAMEBITS_VERSION, numericsVersion);
  report.set("version", SAMEBITS_VERSION);
  report.set("numerics", numericsVersion);
  reportGpus(report);
  report.line("Toolchains");
  std::vector<Json> toolchains;
  bool usable = false;
  for (const std::string_view target : knownTargets)
    if (options.target.empty() || options.target == target)
      usable |= reportToolchains(target, report, toolchains);
  report.set("toolchains", toolchains);
  reportCache(report);
  return report.finish(usable) == 0 ? 0 : 3;
}

} // namespace samebits::cli
