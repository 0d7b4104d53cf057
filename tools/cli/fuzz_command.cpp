#include "fuzz/campaign.h"
#include "support/files.h"
#include "support/stopwatch.h"
#include "tools/cli/report.h"

namespace samebits::cli {
namespace {

/// Shrinking takes many compiles, and later failures are mostly the first ones again.
constexpr size_t mostShrunk = 5;

class Campaign {
public:
  explicit Campaign(const Options& options)
      : options(options), report(options),
        engine{.backend = chooseBackend({options.backend, options.target, options.device, Backend::Emulator}),
               .toolchain = options.toolchain,
               .useCache = false},
        tester(engine, [](const EngineOptions& settings) { return std::make_unique<Engine>(settings); }) {}

  int run() {
    const BackendChoice& choice = engine.backend;
    const std::string subject = choice.backend == Backend::Eager
                                    ? "eager"
                                    : fmt::format("{} {}", choice.target, nameOf(choice.backend));
    notify(fmt::format("backend {}{}, target {}", nameOf(choice.backend),
                       choice.whyNoGpu.empty() ? "" : " (no GPU found; see `samebits doctor`)",
                       choice.target));
    const Stopwatch stopwatch;
    const FuzzOptions& limits = options.fuzz;
    const int64_t count = limits.count > 0 ? limits.count : limits.seconds > 0 ? INT64_MAX : 20;
    for (int64_t i = 0; i < count && (limits.seconds == 0 || stopwatch.seconds() < limits.seconds); ++i) {
      const double timeUsed = limits.seconds > 0 ? stopwatch.seconds() / limits.seconds : 0;
      showProgress(fmt::format("seed {}", options.seed + i),
                   std::max(timeUsed, static_cast<double>(i) / static_cast<double>(count)));
      testOne(options.seed + i);
    }
    if (!limits.junit.empty())
      writeFileWhole(limits.junit, fuzz::printJunit("samebits fuzz, " + subject, outcomes));
    report.line("{} of {} graphs failed ({}; seeds from {}; {:.0f} s)", failures.size(), outcomes.size(),
                subject, options.seed, stopwatch.seconds());
    report.set("backend", nameOf(choice.backend));
    report.set("target", choice.target);
    report.set("seed", options.seed);
    report.set("graphs", outcomes.size());
    report.set("seconds", stopwatch.seconds());
    report.set("failures", failures);
    return report.finish(failures.empty());
  }

private:
  void testOne(uint64_t seed) {
    const Stopwatch stopwatch;
    const auto failed =
        fuzz::testSeed(seed, options.fuzz.sweep ? fuzz::Mode::Sweep : fuzz::Mode::Graphs, tester,
                       failures.size() < mostShrunk ? options.fuzz.shrinkAttempts : 0);
    fuzz::Outcome& outcome = outcomes.emplace_back(fuzz::Outcome{seed, stopwatch.seconds()});
    if (!failed)
      return;
    const auto folder =
        std::filesystem::path(options.out.empty() ? "fuzz-failures" : options.out) /
        fmt::format("{}-{}{}", engine.backend.target, options.fuzz.sweep ? "sweep-" : "", seed);
    outcome.failure = failed->failure;
    outcome.replay = fuzz::saveCase(failed->smallest, folder, engine);
    report.line("seed {}: {}: {}\n  {}", seed, nameOf(failed->failure.kind), failed->failure.message,
                outcome.replay);
    failures.push_back(Json::object({{"seed", seed},
                                     {"kind", nameOf(failed->failure.kind)},
                                     {"message", failed->failure.message},
                                     {"shrink_attempts", failed->attempts},
                                     {"folder", folder.string()},
                                     {"replay", outcome.replay}}));
  }

  const Options& options;
  Report report;
  EngineOptions engine;
  fuzz::Tester tester;
  std::vector<fuzz::Outcome> outcomes;
  std::vector<Json> failures;
};

} // namespace

int fuzzCommand(const Options& options) {
  return Campaign(options).run();
}

} // namespace samebits::cli
