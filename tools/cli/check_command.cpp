#include "check/promises.h"
#include "runtime/eager/compare.h"
#include "tools/cli/job.h"

namespace samebits::cli {
namespace {

using check::PromiseResult;

Json toJson(const Comparison& comparison) {
  Json::Members members{{"name", comparison.name},
                        {"passed", comparison.passed},
                        {"error", comparison.error},
                        {"bound", comparison.bound},
                        {"plain_error", comparison.plainError}};
  if (!comparison.passed)
    members.insert(members.end(), {{"wrong_elements", comparison.wrongCount},
                                   {"worst_index", comparison.worstIndex},
                                   {"worst_value", comparison.worstValue},
                                   {"worst_expected", comparison.worstExpected},
                                   {"clusters", comparison.clusters}});
  return Json::object(members);
}

Json toJson(const PromiseResult& promise) {
  Json::Members members{{"number", promise.number},
                        {"subject", promise.subject},
                        {"verdict", nameOf(promise.verdict)},
                        {"detail", promise.detail}};
  if (const auto& difference = promise.difference)
    members.emplace_back("difference", Json::object({{"tensor", difference->tensor},
                                                     {"index", difference->index},
                                                     {"expected", difference->expected},
                                                     {"actual", difference->actual},
                                                     {"ulps", difference->ulps},
                                                     {"count", difference->count}}));
  return Json::object(members);
}

Json describeKeys(const KeptKeys& kept, Report& report) {
  const double mean = static_cast<double>(kept.total) / static_cast<double>(kept.rows);
  report.line("A row of '{}' keeps {} to {} of {} keys, {:.1f} on average", kept.out, kept.least, kept.most,
              kept.longest, mean);
  if (kept.reach < kept.longest)
    report.line(
        "  No row keeps a key from {} on. With fewer queries than keys, a causal mask is q_pos >= kv_idx.",
        kept.reach);
  return Json::object({{"out", kept.out},
                       {"least", kept.least},
                       {"most", kept.most},
                       {"mean", mean},
                       {"keys", kept.longest},
                       {"reach", kept.reach}});
}

bool checkParity(const Job& job, bool grad, const TensorMap& results, Report& report) {
  std::vector<std::string> warnings;
  std::vector<Json> keptKeys;
  const EagerOptions eager{
      .progress = [](double fraction) { showProgress("eager reference", fraction); },
      .warn = [&](const std::string& warning) { notify("warning: " + warnings.emplace_back(warning)); },
      .countKeys = [&](const KeptKeys& kept) { keptKeys.push_back(describeKeys(kept, report)); }};
  const auto reference = computeReference(job.graph(), job.inputs, grad, eager);
  report.line("Error against eager in f64");
  bool passed = true;
  std::vector<Json> rows;
  for (const Comparison& comparison : compareResults(reference, results)) {
    report.line("  {}", describe(comparison));
    rows.push_back(toJson(comparison));
    passed &= comparison.passed;
  }
  report.set("parity", rows);
  report.set("kept_keys", keptKeys);
  report.set("warnings", warnings);
  return passed;
}

bool checkPromises(const Job& job, bool grad, const TensorMap& results, Report& report) {
  report.line("The bits do not depend on");
  check::PromiseChecker checker(*job.engine, job.graph(), job.inputs, grad, results);
  bool passed = true;
  std::vector<Json> rows;
  for (int number = 1; number <= check::promiseCount; ++number) {
    const PromiseResult promise = checker.check(number);
    report.line("  {} {:<20} {:<10} {}", number, promise.subject, nameOf(promise.verdict), promise.detail);
    rows.push_back(toJson(promise));
    passed &= promise.verdict != check::Verdict::Broken;
  }
  if (!passed && (job.engine->options().fast || !job.graph().deterministic))
    report.line("Determinism is off for this run, which is why the bits vary.");
  report.set("promises", rows);
  return passed;
}

} // namespace

int checkCommand(const Options& options) {
  Report report(options);
  const Job job =
      prepareJob(options, {.withoutGpu = Backend::Emulator, .alwaysMakeUpGradients = true}, report);
  const TensorMap results = job.engine->run(job.graph(), job.inputs, options.grad);
  const bool matches = checkParity(job, options.grad, results, report);
  const bool repeats = checkPromises(job, options.grad, results, report);
  const BackendChoice& choice = job.engine->options().backend;
  const std::string where = choice.backend == Backend::Eager ? "in eager mode"
                            : choice.backend == Backend::Gpu
                                ? fmt::format("on {}", choice.gpu->info().name)
                                : fmt::format("in the {} emulator", choice.target);
  report.line("{} {}", matches && repeats ? "Passed" : "FAILED", where);
  return report.finish(matches && repeats);
}

} // namespace samebits::cli
