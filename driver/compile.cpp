#include "driver/compile.h"

#include "codegen/toolchain/tried_toolchains.h"
#include "driver/audited_objects.h"
#include "driver/cache.h"
#include "driver/cache_key.h"
#include "driver/lower.h"
#include "support/classic_locale.h"
#include "support/interrupt.h"
#include "support/stopwatch.h"
#include "support/system.h"
#include "support/targets.h"

#include <future>

namespace samebits::inline driver {
namespace {

std::vector<Toolchain> toolchainsFor(const CompileOptions& options) {
  const std::string preset =
      isAmdTarget(options.target) ? environmentValue("SAMEBITS_TOOLCHAIN").value_or("") : "";
  std::vector<Toolchain> found =
      findToolchains(options.target, options.toolchain.empty() ? preset : options.toolchain);
  if (options.runsHere && !found.empty()) {
    if (!found.front().whyNotLoadable.empty())
      throw Error(ErrorKind::Unavailable, found.front().whyNotLoadable);
    std::erase_if(found, [](const Toolchain& each) { return !each.whyNotLoadable.empty(); });
  }
  return found;
}

void refuseIfAny(const std::vector<Finding>& findings, const std::string& toolchain) {
  if (!findings.empty())
    fail(ErrorKind::CheckFailed,
         "the code from {} fails the audit, so it will not run. The first of {}:\n  {}", toolchain,
         findings.size(), describe(findings.front()));
}

Compilation build(const Graph& graph, const LowerOptions& options, const std::vector<Toolchain>& toolchains,
                  RunningToolchain* running, bool mustPassAudit) {
  RunningToolchain own;
  std::shared_ptr<KernelCompiler>& kept = (running ? *running : own).compiler;
  // The toolchain loads while the passes run.
  auto starting = std::async(std::launch::async, [&, stop = StopFlag::watched()] {
    const Watching watching(stop);
    const ClassicLocale locale;
    return kept ? kept : std::make_shared<KernelCompiler>(options.target, toolchains);
  });
  LoweredProgram lowered = lower(graph, options);
  kept = starting.get();
  KernelCompiler& compiler = *kept;
  AuditedObjects audited = compileAndAudit(compiler, lowered.sources, lowered.program);
  if (mustPassAudit)
    refuseIfAny(audited.findings, compiler.description());
  audited.notes.insert(audited.notes.begin(), compiler.rejections().begin(), compiler.rejections().end());
  if (compiler.howItWasTried().empty())
    audited.notes.push_back(fmt::format("{}: {}", compiler.description(), untriedAdvice(options.target)));
  auto compiled = std::make_shared<CompiledProgram>(CompiledProgram{.program = std::move(lowered.program),
                                                                    .objects = std::move(audited.objects),
                                                                    .toolchain = compiler.description()});
  validateProgram(graph, *compiled); // So that no bundle is written which cannot be loaded.
  return {.compiled = std::move(compiled), .notes = std::move(audited.notes)};
}

} // namespace

LowerOptions lowerOptionsFor(const Graph& graph, const CompileOptions& options) {
  requireKnownTarget(options.target);
  if (options.backward)
    requireDifferentiable(graph);
  return {.target = options.target,
          .deterministic = graph.deterministic && !options.fast,
          .backward = options.backward,
          .asOneSource = options.running && usableCores() == 1};
}

void auditProgram(const CompiledProgram& compiled) {
  for (const std::string& object : compiled.objects)
    refuseIfAny(findingsIn(object, compiled.program), compiled.toolchain);
}

Compilation compileUnaudited(const Graph& graph, const CompileOptions& options) {
  return build(graph, lowerOptionsFor(graph, options), toolchainsFor(options), options.running, false);
}

Compilation compile(const Graph& graph, const CompileOptions& options) {
  const Stopwatch stopwatch;
  const LowerOptions lowerOptions = lowerOptionsFor(graph, options);
  const std::vector<Toolchain> toolchains = toolchainsFor(options);
  const std::optional<DiskCache> cache = options.useCache ? DiskCache::fromEnvironment() : std::nullopt;
  const std::string key = cacheKey(graph, lowerOptions, toolchains);
  if (auto found = cache ? cache->find(key) : nullptr)
    return {.compiled = std::move(found), .fromCache = true, .seconds = stopwatch.seconds()};

  Compilation result = build(graph, lowerOptions, toolchains, options.running, true);
  try {
    if (cache)
      cache->store(key, result.compiled);
  } catch (const Error& error) {
    result.notes.push_back(fmt::format("the kernels were not cached: {}", error.what()));
  }
  result.seconds = stopwatch.seconds();
  return result;
}

} // namespace samebits::inline driver
