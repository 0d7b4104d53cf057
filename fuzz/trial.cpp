#include "fuzz/trial.h"

#include "check/promises.h"
#include "driver/cache_key.h"
#include "frontend/parse.h"
#include "runtime/eager/compare.h"

#include <algorithm>
#include <set>

namespace samebits::fuzz {
namespace {

std::optional<Failure> worstMismatch(const std::vector<ExpectedResult>& reference, const TensorMap& results,
                                     std::string_view circumstance) {
  std::optional<Failure> worst;
  for (const Comparison& comparison : compareResults(reference, results))
    if (const double severity = comparison.error / comparison.bound;
        !comparison.passed && (!worst || severity > worst->severity))
      worst = {Failure::Kind::Mismatch, describe(comparison).append(circumstance), severity};
  return worst;
}

/// A smaller case must not trade a clear mismatch for one at the edge of its bound, which may be chance.
bool isAsBad(const Failure& found, const Failure& original) {
  return found.kind == original.kind && found.severity >= std::min(original.severity, 4.0);
}

/// What to try in place of `value`, simplest first.
std::set<int64_t> simplerThan(int64_t value) {
  std::set<int64_t> candidates{0,        1, 2, value / 4, value / 2, value - value / 4, value - value / 16,
                               value - 1};
  std::erase_if(candidates, [&](int64_t candidate) { return candidate < 0 || candidate >= value; });
  return candidates;
}

class Shrinker {
public:
  Shrinker(Shrunk failing, Mode mode, Choices choices, Tester& tester, int maxAttempts)
      : best(std::move(failing)), original(best.failure), mode(mode), choices(std::move(choices)),
        tester(tester), maxAttempts(maxAttempts) {}

  Shrunk run() {
    // Data comes first: it needs no compile, and makes every later attempt quicker.
    for (bool improved = true; improved;) {
      improved = lowerEach(true);
      improved |= lowerEach(false);
    }
    return best;
  }

private:
  bool lowerEach(bool ofData) {
    bool improved = false;
    for (size_t i = 0; i < choices.record().size(); ++i)
      while (i < choices.record().size() && choices.record()[i].first.starts_with("data.") == ofData &&
             std::ranges::any_of(
                 simplerThan(choices.record()[i].second), [&](int64_t value) { return adopt(i, value); }))
        improved = true;
    return improved;
  }

  bool adopt(size_t decision, int64_t value) {
    Choices::Record record = choices.record();
    record[decision].second = value;
    if (best.attempts >= maxAttempts || !tried.insert(record).second)
      return false;
    Choices replay = choices.replaying(record);
    Case candidate = generateCase(mode, replay);
    ++best.attempts;
    const std::optional<Failure> failure = tester.test(candidate);
    if (!failure || !isAsBad(*failure, original))
      return false;
    best = {std::move(candidate), *failure, best.attempts};
    choices = replay;
    return true;
  }

  Shrunk best;
  Failure original;
  Mode mode;
  Choices choices;
  Tester& tester;
  int maxAttempts;
  std::set<Choices::Record> tried;
};

} // namespace

std::string_view nameOf(Failure::Kind kind) {
  return kind == Failure::Kind::Mismatch  ? "mismatch"
         : kind == Failure::Kind::Promise ? "broken promise"
                                          : "fault";
}

Engine& Tester::engineFor(const Graph& graph, const Case& trial) {
  if (std::string current = structureOf(graph);
      current != structure || trial.scheduleSeed != options.emulator.scheduleSeed) {
    structure = std::move(current);
    options.emulator.scheduleSeed = trial.scheduleSeed;
    engine = makeEngine(options);
  }
  return *engine;
}

std::optional<Failure> Tester::test(const Case& trial) {
  const Graph graph = parseGraph(trial.graphText, "graph.json");
  const std::vector<ExpectedResult> reference = computeReference(graph, trial.inputs, trial.grad);
  Engine& subject = engineFor(graph, trial);
  try {
    const TensorMap results = subject.run(graph, trial.inputs, trial.grad);
    if (auto failure = worstMismatch(reference, results, ""))
      return failure;
    if (trial.layout != Layout::Contiguous)
      if (auto failure = worstMismatch(
              reference, subject.run(graph, trial.inputs, trial.grad, {.staging = {trial.layout}}),
              ", with strided tensors"))
        return failure;
    if (trial.promise == 0)
      return std::nullopt;
    const check::PromiseResult promise =
        check::PromiseChecker(subject, graph, trial.inputs, trial.grad, results).check(trial.promise);
    if (promise.verdict == check::Verdict::Broken)
      return Failure{Failure::Kind::Promise,
                     fmt::format("{} ({}): {}", promise.number, promise.subject, promise.detail)};
    return std::nullopt;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Unavailable)
      throw;
    return Failure{Failure::Kind::Fault, error.what()};
  }
}

Shrunk shrink(Shrunk failing, Mode mode, const Choices& choices, Tester& tester, int maxAttempts) {
  return Shrinker(std::move(failing), mode, choices, tester, maxAttempts).run();
}

} // namespace samebits::fuzz
