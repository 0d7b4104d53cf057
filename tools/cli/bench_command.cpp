#include "runtime/eager/eager.h"
#include "support/stopwatch.h"
#include "tools/cli/emulated_bench.h"
#include "tools/cli/job.h"
#include "tools/cli/measure.h"

namespace samebits::cli {
namespace {

void reportTime(std::string_view name, double seconds, Report& report) {
  report.line("{}: {:.4g} ms, measured", name, seconds * 1e3);
  report.set(name, Json::object({{"measured_seconds", seconds}}));
}

void reportScratch(const StagedRun& run, Report& report) {
  const ScratchSizes sizes = run.scratchSizes();
  report.line("workspace: {} bytes; saved for backward: {} bytes", sizes.workspaceBytes, sizes.savedBytes);
  report.set("workspace_bytes", sizes.workspaceBytes);
  report.set("saved_bytes", sizes.savedBytes);
}

void benchEager(const Job& job, const Options& options, Report& report) {
  const double seconds = medianSeconds([&](int repetitions) {
    const Stopwatch stopwatch;
    for (int i = 0; i < repetitions; ++i)
      job.engine->run(job.graph(), job.inputs, options.grad);
    return stopwatch.seconds();
  });
  reportTime(options.grad ? "forward_and_backward" : "forward", seconds, report);
}

void benchGpu(const Job& job, const Options& options, Report& report) {
  const std::shared_ptr<Gpu>& gpu = job.engine->options().backend.gpu;
  const Executable executable(job.graph(), job.engine->compile(job.graph(), options.grad).compiled, gpu);
  const StagedRun run(executable, job.inputs, options.grad);
  for (const Direction direction : directionsOf(options.grad))
    reportTime(nameOf(direction), secondsOnGpu(*gpu, run, direction), report);
  reportScratch(run, report);
}

void benchEmulator(const Job& job, const Options& options, Report& report) {
  EmulatedBench bench(options, report);
  const auto count = std::bind_front(&EmulatedBench::add, &bench);
  const EngineOptions& engine = job.engine->options();
  const Executable executable(
      job.graph(), job.engine->compile(job.graph(), options.grad).compiled,
      std::make_shared<EmulatedDevice>(
          engine.backend.target,
          EmulatorSettings{.options = engine.emulator, .progress = showProgress, .execute = count}));
  // A sampled launch leaves results unwritten, and NaNs there would send later kernels down their rare paths.
  const StagedRun run(executable, job.inputs, options.grad, {.poison = 0});
  for (const Direction direction : directionsOf(options.grad)) {
    report.line("{}, in the emulator:", nameOf(direction));
    run.launch(direction);
    bench.finish(nameOf(direction));
  }
  reportScratch(run, report);
}

} // namespace

int benchCommand(const Options& options) {
  Report report(options);
  // Compile time is one of the figures.
  Options cold = options;
  cold.noCache = true;
  const Job job = prepareJob(cold, {.withoutGpu = Backend::Emulator, .alwaysMakeUpGradients = true}, report);
  if (job.engine->backend() != Backend::Eager && !job.source.bundled)
    report.line("cold compile: {:.3g} s, measured", job.engine->compile(job.graph(), options.grad).seconds);
  switch (job.engine->backend()) {
  case Backend::Gpu: benchGpu(job, options, report); break;
  case Backend::Emulator: benchEmulator(job, options, report); break;
  case Backend::Eager: benchEager(job, options, report); break;
  }
  return report.finish();
}

} // namespace samebits::cli
