#include "api/pipeline/compile.h"

#include "api/lower.h"
#include "api/pipeline/cache.h"
#include "api/pipeline/cache_key.h"
#include "codegen/audit/audit.h"
#include "codegen/audit/repair.h"
#include "codegen/toolchain/kernel_compiler.h"
#include "support/stopwatch.h"
#include "support/system.h"
#include "support/targets.h"

#include <future>

namespace samebits {
namespace {

std::vector<Toolchain> toolchainsFor(const CompileOptions& options) {
  const std::string preset =
      isAmdTarget(options.target) ? environmentValue("SAMEBITS_TOOLCHAIN").value_or("") : "";
  return findToolchains(options.target, options.toolchain.empty() ? preset : options.toolchain);
}

Compilation build(const Graph& graph, const LowerOptions& options, const std::vector<Toolchain>& toolchains) {
  // The toolchain loads while the passes run.
  auto starting = std::async(std::launch::async, [&] { return KernelCompiler(options.target, toolchains); });
  LoweredProgram lowered = lower(graph, options);
  KernelCompiler compiler = starting.get();
  return {.compiled =
              std::make_shared<CompiledProgram>(CompiledProgram{.program = std::move(lowered.program),
                                                                .objects = compiler.compile(lowered.sources),
                                                                .toolchain = compiler.description()}),
          .notes = compiler.rejections()};
}

std::vector<Finding> findingsIn(const CompiledProgram& compiled) {
  std::vector<Finding> findings;
  if (isAmdTarget(compiled.program.target))
    for (const std::string& object : compiled.objects)
      for (Finding& finding : auditCodeObject(object))
        if (compiled.program.deterministic || finding.kind != FindingKind::FloatAtomic)
          findings.push_back(std::move(finding));
  return findings;
}

/// Returns whether there was anything to repair, which is rare.
bool repair(Compilation& result) {
  if (findingsIn(*result.compiled).empty())
    return false;
  auto repaired = std::make_shared<CompiledProgram>(*result.compiled);
  for (std::string& object : repaired->objects)
    object = addMissingWaitStates(std::move(object));
  result.compiled = std::move(repaired);
  return true;
}

} // namespace

LowerOptions lowerOptionsFor(const Graph& graph, const CompileOptions& options) {
  requireKnownTarget(options.target);
  if (options.backward)
    requireDifferentiable(graph);
  return {.target = options.target,
          .deterministic = graph.deterministic && !options.fast,
          .backward = options.backward};
}

void auditProgram(const CompiledProgram& compiled) {
  const std::vector<Finding> findings = findingsIn(compiled);
  if (!findings.empty())
    fail(ErrorKind::CheckFailed,
         "the code from {} fails the audit, so it will not run. The first of {}:\n  {}", compiled.toolchain,
         findings.size(), describe(findings.front()));
}

Compilation compileUnaudited(const Graph& graph, const CompileOptions& options) {
  Compilation result = build(graph, lowerOptionsFor(graph, options), toolchainsFor(options));
  repair(result);
  return result;
}

Compilation compile(const Graph& graph, const CompileOptions& options) {
  const Stopwatch stopwatch;
  const LowerOptions lowerOptions = lowerOptionsFor(graph, options);
  const std::vector<Toolchain> toolchains = toolchainsFor(options);
  const std::optional<DiskCache> cache = options.useCache ? DiskCache::fromEnvironment() : std::nullopt;
  const std::string key = cacheKey(graph, lowerOptions, toolchains);
  if (auto found = cache ? cache->find(key) : nullptr)
    return {.compiled = std::move(found), .fromCache = true, .seconds = stopwatch.seconds()};

  Compilation result = build(graph, lowerOptions, toolchains);
  if (repair(result))
    auditProgram(*result.compiled);
  try {
    if (cache)
      cache->store(key, result.compiled);
  } catch (const Error& error) {
    result.notes.push_back(fmt::format("the kernels were not cached: {}", error.what()));
  }
  result.seconds = stopwatch.seconds();
  return result;
}

} // namespace samebits
