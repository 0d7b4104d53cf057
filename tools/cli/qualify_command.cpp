#include "check/promises.h"
#include "codegen/toolchain/kernel_compiler.h"
#include "support/files.h"
#include "support/interrupt.h"
#include "support/spelling.h"
#include "support/stopwatch.h"
#include "tools/cli/qualify/load.h"
#include "tools/cli/qualify/trials.h"

#include <algorithm>
#include <fmt/format.h>

#include <set>
#include <sys/utsname.h>

namespace samebits::cli {
namespace {

/// The part of the time that the checks may take. The rest is for the timings.
constexpr double shareOfChecks = 0.7;

struct Row {
  QualifyCase trial;
  std::string_view state = "not started";
  TrialResult result;
};

/// The report file is written again at each step, as a fault on an AMD GPU aborts the process.
class Qualification {
public:
  explicit Qualification(const Options& options)
      : options(options), path(options.out.empty() ? "samebits-qualify.json" : options.out), report(options),
        checks(chosen(checkedCases(options.qualify.length))),
        timings(chosen(timedCases(options.qualify.length))) {
    for (const std::string& name : options.qualify.only)
      if (std::ranges::count(known, name) == 0)
        fail(ErrorKind::BadInput, "there is no case {}; there are {}", quote(name), fmt::join(known, ", "));
    engine = {.backend =
                  chooseBackend({.backend = "gpu", .target = options.target, .gpuIndex = options.device}),
              .toolchain = options.toolchain,
              .useCache = !options.noCache};
  }

  int run() {
    save();
    try {
      describeMachine();
      checkUnderLoad();
      report.line("Speed in bf16, with 64 query and 8 KV heads of size 128");
      runAll(timings, timeCase, 1, options.qualify.seconds);
    } catch (const Error& error) {
      facts.emplace_back("error", error.what());
      save();
      throw;
    }
    return conclude();
  }

private:
  using Trial = TrialResult (*)(Engine&, const QualifyCase&);

  std::vector<Row> chosen(const std::vector<QualifyCase>& cases) {
    const std::vector<std::string>& only = options.qualify.only;
    std::vector<Row> rows;
    for (const QualifyCase& each : cases) {
      known.insert(each.name);
      if (only.empty() || std::ranges::count(only, each.name) > 0)
        rows.push_back({each});
    }
    return rows;
  }

  void describeMachine() {
    const DeviceInfo& gpu = engine.backend.gpu->info();
    utsname system{};
    uname(&system);
    facts = {{"version", SAMEBITS_VERSION},
             {"numerics", numericsVersion},
             {"device", gpu.name},
             {"target", gpu.target},
             {"compute_units", gpu.computeUnits},
             {"runtime", gpu.runtime},
             {"linux", system.release},
             {"cores", usableCores()}};
    const Compilation compilation = Engine(engine).compile(loadCase(1).graph(), false);
    for (const std::string& note : compilation.notes)
      notify("warning: " + note);
    facts.insert(facts.end(), {{"toolchain", compilation.compiled->toolchain}, {"notes", compilation.notes}});
    report.line("samebits {} on {} ({}, {} compute units)\n  {}\n  {}", SAMEBITS_VERSION, gpu.name,
                gpu.target, gpu.computeUnits, gpu.runtime, compilation.compiled->toolchain);
  }

  void checkUnderLoad() {
    report.line("Parity with eager in f64, and the promises, while other kernels keep the GPU busy");
    Load load(engine, loadCase(options.qualify.length));
    runAll(checks, checkCase, (usableCores() + 1) / 2, shareOfChecks * options.qualify.seconds);
    facts.emplace_back("launches_of_the_load", load.stop());
  }

  void runAll(std::vector<Row>& rows, Trial trial, size_t width, double deadline) {
    std::atomic<size_t> next = 0;
    const auto work = [&](const StopFlag* stop) {
      const Watching watching(stop);
      for (size_t i = next++; i < rows.size() && !isInterrupted(); i = next++)
        runOne(rows[i], trial);
    };
    const auto spread = [&] {
      std::vector<std::future<void>> jobs(width);
      for (std::future<void>& job : jobs)
        job = std::async(std::launch::async, work, StopFlag::watched());
      for (std::future<void>& job : jobs)
        job.get();
    };
    try {
      runInterruptibly(spread, [&] { return clock.seconds() > deadline; });
    } catch (const Interrupted&) {
      report.line("  Out of time; --seconds gives more.");
    }
  }

  void runOne(Row& row, Trial trial) {
    update(row, "running", {});
    try {
      Engine own(engine);
      TrialResult result = trial(own, row.trial);
      const bool passed = result.passed;
      update(row, passed ? "passed" : "failed", std::move(result));
    } catch (const Interrupted&) {
      update(row, "not finished", {});
    } catch (const std::exception& error) {
      update(row, "failed", {.lines = {error.what()}});
    }
  }

  void update(Row& row, std::string_view state, TrialResult result) {
    const std::scoped_lock lock(mutex);
    row.state = state;
    row.result = std::move(result);
    if (state != "running")
      report.line("  {:<9} {}", row.trial.name, state);
    for (const std::string& line : row.result.lines)
      report.line("    {}", line);
    save();
  }

  int conclude() {
    std::multiset<std::string_view> states;
    std::set<int> untried;
    for (int number = 1; number <= check::promiseCount; ++number)
      untried.insert(number);
    for (const std::vector<Row>* rows : {&checks, &timings}) {
      for (const Row& row : *rows) {
        states.insert(row.state);
        for (const int number : row.result.promisesHeld)
          untried.erase(number);
      }
    }
    const bool passed = states.count("passed") == states.size();
    verdict = passed ? "passed" : states.contains("failed") ? "failed" : "not finished";
    if (passed && !untried.empty())
      report.line("Not tried: promise {}. The report says why.", fmt::join(untried, ", "));
    save();
    report.line("Qualification {} in {:.0f} s. The report, to attach to a bug, is {}", verdict,
                clock.seconds(), path);
    for (const auto& [key, value] : members())
      report.set(key, value);
    return report.finish(passed);
  }

  static Json toJson(const std::vector<Row>& rows) {
    std::vector<Json> list;
    for (const Row& row : rows) {
      Json::Members members{{"name", row.trial.name}, {"state", row.state}, {"messages", row.result.lines}};
      members.insert(members.end(), row.result.details.begin(), row.result.details.end());
      members.insert(members.end(), {{"grad", row.trial.grad}, {"graph", row.trial.text}});
      list.push_back(Json::object(members));
    }
    return list;
  }

  Json::Members members() const {
    Json::Members all{{"verdict", verdict}, {"seconds", clock.seconds()}};
    all.insert(all.end(), facts.begin(), facts.end());
    all.insert(all.end(), {{"checks", toJson(checks)}, {"timings", toJson(timings)}});
    return all;
  }

  void save() const { writeFileWhole(path, Json::object(members()).indented() + "\n"); }

  const Options& options;
  std::string path;
  Report report;
  Stopwatch clock;
  std::set<std::string> known;
  std::vector<Row> checks;
  std::vector<Row> timings;
  EngineOptions engine;
  Json::Members facts;
  std::string_view verdict = "not finished";
  std::mutex mutex;
};

} // namespace

int qualifyCommand(const Options& options) {
  return Qualification(options).run();
}

} // namespace samebits::cli
