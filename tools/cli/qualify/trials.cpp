#include "tools/cli/qualify/trials.h"

#include "check/promises.h"
#include "emulator/timing.h"
#include "runtime/eager/compare.h"
#include "support/checksum.h"
#include "support/targets.h"
#include "tools/cli/measure.h"

namespace samebits::cli {
namespace {

/// They let the bits be compared with another machine's.
Json checksumsOf(const TensorMap& results) {
  Json::Members members;
  for (const auto& [name, tensor] : results)
    members.emplace_back(name, checksumOf({reinterpret_cast<const char*>(tensor.data()),
                                           static_cast<size_t>(tensor.byteCount())}));
  return Json::object(members);
}

/// Empty if the model describes this GPU.
std::string whyNoModel(const DeviceInfo& gpu) {
  if (!isAmdTarget(gpu.target))
    return fmt::format("there is no model of {}", gpu.target);
  if (const int units = static_cast<int>(emulator::computeUnitsOf(gpu.target)); units != gpu.computeUnits)
    return fmt::format("the model is of {} compute units, and this GPU has {}", units, gpu.computeUnits);
  return "";
}

std::vector<double> modelledSeconds(const Graph& graph,
                                    const std::shared_ptr<const CompiledProgram>& compiled,
                                    const TensorMap& inputs, bool grad) {
  std::vector<double> seconds;
  const auto model = [&](const emulator::CodeObject& code, const emulator::Launch& launch,
                         emulator::Memory& memory, const emulator::Options&) {
    if (!isSecondPass(launch.kernel))
      seconds.back() += emulator::modelTiming(code, launch, memory).seconds();
  };
  const Executable modelled(
      graph, compiled,
      std::make_shared<EmulatedDevice>(compiled->program.target, EmulatorSettings{.execute = model}));
  const StagedRun run(modelled, inputs, grad);
  for (const Direction direction : directionsOf(grad)) {
    seconds.push_back(0);
    run.launch(direction);
  }
  return seconds;
}

std::string describeTime(const QualifyCase& timed, Direction direction, double seconds) {
  const double flop = timed.flop * (direction == Direction::Backward ? 2.5 : 1);
  return fmt::format("{:.4g} ms, {}", seconds * 1e3,
                     flop > 0 ? fmt::format("{:.0f} TFLOP/s", flop / seconds * 1e-12)
                              : fmt::format("{:.2f} TB/s", timed.bytes / seconds * 1e-12));
}

} // namespace

TrialResult checkCase(Engine& engine, const QualifyCase& checked) {
  const Graph graph = checked.graph();
  const TensorMap inputs = checked.inputs();
  const TensorMap results = engine.run(graph, inputs, checked.grad);
  TrialResult result;
  std::vector<std::string> parity;
  for (const Comparison& comparison :
       compareResults(computeReference(graph, inputs, checked.grad), results)) {
    parity.push_back(describe(comparison));
    if (!comparison.passed)
      result.lines.push_back(parity.back());
  }
  std::vector<std::string> promises;
  check::PromiseChecker checker(engine, graph, inputs, checked.grad, results);
  for (int number = 1; number <= check::promiseCount; ++number) {
    const check::PromiseResult promise = checker.check(number);
    promises.push_back(
        fmt::format("{} {}: {}: {}", number, promise.subject, nameOf(promise.verdict), promise.detail));
    if (promise.verdict == check::Verdict::Broken)
      result.lines.push_back(promises.back());
    else if (promise.verdict == check::Verdict::Holds)
      result.promisesHeld.push_back(number);
  }
  result.passed = result.lines.empty();
  result.details = {{"parity", parity}, {"promises", promises}, {"checksums", checksumsOf(results)}};
  return result;
}

TrialResult timeCase(Engine& engine, const QualifyCase& timed) {
  const Graph graph = timed.graph();
  const TensorMap inputs = timed.inputs();
  const std::shared_ptr<Gpu>& gpu = engine.options().backend.gpu;
  const std::shared_ptr<const CompiledProgram> compiled = engine.compile(graph, timed.grad).compiled;
  const Executable executable(graph, compiled, gpu);
  const std::vector<Direction> directions = directionsOf(timed.grad);
  const StagedRun run(executable, inputs, timed.grad);
  for (const Direction direction : directions)
    run.launch(direction);
  const TensorMap first = run.results();

  TrialResult result{.details = {{"checksums", checksumsOf(first)}}};
  const std::string noModel = whyNoModel(gpu->info());
  std::vector<double> modelled;
  if (noModel.empty())
    modelled = modelledSeconds(graph, compiled, inputs, timed.grad);
  for (size_t i = 0; i < directions.size(); ++i) {
    const double measured = secondsOnGpu(*gpu, run, directions[i]);
    result.lines.push_back(fmt::format(
        "{}: measured {}; {}", nameOf(directions[i]), describeTime(timed, directions[i], measured),
        noModel.empty() ? "modelled " + describeTime(timed, directions[i], modelled[i]) : noModel));
    result.details.emplace_back(
        nameOf(directions[i]),
        Json::object({{"measured_seconds", measured},
                      {"modelled_seconds", noModel.empty() ? Json(modelled[i]) : Json()}}));
  }
  if (const auto difference = check::compareBits(first, run.results())) {
    result.passed = false;
    result.lines.push_back("the last run differs from the first: " + describe(*difference));
  }
  return result;
}

} // namespace samebits::cli
