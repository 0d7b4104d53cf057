#include "tools/cli/job.h"

#include "frontend/parse.h"
#include "runtime/launch/bundle.h"
#include "runtime/made_up.h"
#include "runtime/safetensors.h"
#include "support/spelling.h"

#include <charconv>

namespace samebits::cli {
namespace {

namespace fs = std::filesystem;

std::pair<std::string, int64_t> parseSize(std::string_view text) {
  const size_t equals = text.find('=');
  int64_t value = -1;
  const char* end = text.data() + text.size();
  if (equals == 0 || equals == std::string_view::npos ||
      std::from_chars(text.data() + equals + 1, end, value).ptr != end || value < 0)
    fail(ErrorKind::BadInput, "--size takes a name and a whole number from 0, as in S=4096, not {}",
         quote(text));
  return {std::string(text.substr(0, equals)), value};
}

TensorMap loadInputs(const Graph& graph, const Options& options, const JobPolicy& policy) {
  MadeUpOptions madeUp{.seed = options.seed,
                       .gradients = options.grad && (options.inputs.empty() || policy.alwaysMakeUpGradients)};
  for (const std::string& size : options.sizes) {
    const auto [name, value] = parseSize(size);
    madeUp.sizes[name] = value;
  }
  if (options.inputs.empty())
    return completeInputs(graph, {}, madeUp);
  TensorMap given = readSafetensors(options.inputs);
  for (const std::string& line : describeUnusedTensors(graph, given))
    notify(fmt::format("warning: {}: {}", options.inputs, line));
  for (const TensorDecl& tensor : graph.tensors)
    if (tensor.isInput && !given.contains(tensor.name))
      notify(fmt::format("{} has no '{}', so it is made up", options.inputs, tensor.name));
  for (const TensorId id : graph.outputs)
    if (const TensorDecl& output = graph.tensors[id];
        options.grad && isFloat(output.dtype) && !given.contains(gradientName(output)))
      notify(fmt::format("{} has no '{}', so it is {}", options.inputs, gradientName(output),
                         madeUp.gradients ? "made up" : "zero"));
  return completeInputs(graph, std::move(given), madeUp);
}

EngineOptions engineOptions(const Options& options, const JobPolicy& policy, const CompiledProgram* bundled) {
  if (bundled)
    requireBundleFits(bundled->program, options.graph, options.target, options.grad, options.fast);
  return {.backend = chooseBackend({.backend = options.backend,
                                    .target = bundled ? bundled->program.target : options.target,
                                    .gpuIndex = options.device,
                                    .withoutGpu = policy.withoutGpu}),
          .fast = bundled ? !bundled->program.deterministic : options.fast,
          .toolchain = options.toolchain,
          .useCache = !options.noCache,
          .emulator = {.scheduleSeed = options.scheduleSeed,
                       .computeUnits = options.computeUnits,
                       .mfmaRounding = options.cdna3Rounding ? emulator::MfmaRounding::Cdna3
                                                             : emulator::MfmaRounding::FusedChain},
          .progress = showProgress};
}

void reportOrigin(const CompiledProgram& compiled, Report& report) {
  report.set("toolchain", compiled.toolchain);
  report.set("numerics", compiled.numerics);
  report.set("deterministic", compiled.program.deterministic);
}

/// Compiles, or takes the bundle's program. Returns how.
std::string provideProgram(const Job& job, bool grad, Report& report) {
  if (!job.source.bundled)
    return reportCompilation(job.engine->compile(job.graph(), grad), report);
  job.engine->adopt(job.graph(), grad, job.source.bundled);
  const CompiledProgram& bundled = *job.source.bundled;
  reportOrigin(bundled, report);
  return fmt::format(
      "from a {}bundle by {}, numerics version {}{}",
      bundled.program.deterministic ? "" : "non-deterministic ", bundled.toolchain, bundled.numerics,
      bundled.numerics == numericsVersion
          ? ""
          : fmt::format(" (this samebits compiles version {}, with other bits)", numericsVersion));
}

} // namespace

GraphSource loadSource(const std::string& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) {
    GraphSource source{.text = readGraphText(path)};
    source.graph = parseGraph(source.text, path);
    return source;
  }
  const Bundle bundle = readBundle(path);
  return {.text = bundle.graphText,
          .graph = parseGraph(bundle.graphText, fmt::format("the graph of {}", path), /*isFromBundle=*/true),
          .bundled = bundle.compiled};
}

std::string reportCompilation(const Compilation& compilation, Report& report) {
  for (const std::string& note : compilation.notes)
    notify(fmt::format("warning: {}", note));
  const CompiledProgram& compiled = *compilation.compiled;
  reportOrigin(compiled, report);
  report.set("cached", compilation.fromCache);
  report.set("compile_seconds", compilation.seconds);
  if (compilation.fromCache)
    return fmt::format("compiled by {}, from the cache", compiled.toolchain);
  return fmt::format("compiled by {} in {:.2f} s", compiled.toolchain, compilation.seconds);
}

Job prepareJob(const Options& options, const JobPolicy& policy, Report& report) {
  Job job{.source = loadSource(options.graph)};
  if (options.grad)
    requireDifferentiable(job.graph());
  job.inputs = loadInputs(job.graph(), options, policy);
  job.engine = std::make_unique<Engine>(engineOptions(options, policy, job.source.bundled.get()));
  const BackendChoice& choice = job.engine->options().backend;
  const std::string program =
      choice.backend == Backend::Eager ? "" : provideProgram(job, options.grad, report);

  std::string summary = fmt::format("backend {}", nameOf(choice.backend));
  report.set("backend", nameOf(choice.backend));
  if (choice.backend == Backend::Gpu) {
    summary += fmt::format(" ({})", choice.gpu->info().name);
    report.set("device", choice.gpu->info().name);
  }
  if (!choice.whyNoGpu.empty())
    summary += " (no GPU found; see `samebits doctor`)";
  if (choice.backend != Backend::Eager) {
    summary += fmt::format(", target {}, {}", choice.target, program);
    report.set("target", choice.target);
  }
  if (choice.backend == Backend::Eager && job.source.bundled)
    summary += fmt::format("; the bundle's {} kernels do not run, so the bits are not theirs",
                           job.source.bundled->program.target);
  notify(summary);
  if (choice.backend != Backend::Emulator &&
      (options.scheduleSeed || options.computeUnits || options.cdna3Rounding))
    notify("warning: the emulator's options have no effect without --backend emulator");
  return job;
}

} // namespace samebits::cli
