// Samples workgroups, replays each on a compute unit, and spreads the result over the chip.
#include "emulator/execute/workgroup.h"
#include "emulator/timing/compute_unit.h"
#include "emulator/timing/spread.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <map>

namespace samebits::emulator {
namespace {

/// If this many workgroups run the same number of instructions, all are taken to.
constexpr size_t uniformSamples = 6;
constexpr int mostYields = 100000;

struct Sample {
  Statistics statistics;
  std::vector<uint32_t> executions; ///< By instruction.
  double memoryBytes = 0;
  Replay replay;
};

class Model {
public:
  Model(Dispatch& dispatch, const TimingOptions& options)
      : dispatch(dispatch), machine(machineOf(dispatch.chip)), options(options),
        clockHz(options.clockHz > 0 ? options.clockHz : machine.effectiveClockHz),
        copies(std::min(dispatch.occupancy, (dispatch.workgroups - 1) / dispatch.chip.computeUnits + 1)),
        numbers(chooseSamples(dispatch.workgroups, std::max(2U, options.samples))) {
    for (const Instruction& in : dispatch.object.code)
      costs.push_back(issueCostOf(in, machine));
  }

  Timing run() {
    takeSamples(std::min(uniformSamples, numbers.size()));
    const auto instructionsOf = [](const Sample& sample) { return sample.statistics.instructions; };
    const auto [least, most] = std::ranges::minmax_element(samples, {}, instructionsOf);
    if (instructionsOf(*least) != instructionsOf(*most))
      takeSamples(numbers.size());
    numbers.resize(samples.size());
    return summarise();
  }

private:
  void takeSamples(size_t count) {
    std::atomic<size_t> next = samples.size();
    samples.resize(count);
    const auto work = [&] {
      for (size_t i = next++; i < count; i = next++)
        samples[i] = takeSample(numbers[i]);
    };
    const uint32_t threads = options.threads ? options.threads : std::thread::hardware_concurrency();
    std::vector<std::future<void>> helpers;
    for (size_t i = 1; i < std::min<size_t>(threads, count) && !dispatch.program.sharesMemory; ++i)
      helpers.push_back(std::async(std::launch::async, work));
    work();
    for (auto& helper : helpers)
      helper.get();
  }

  Sample takeSample(uint32_t number) {
    std::vector<Trace> traces;
    Workgroup workgroup(dispatch);
    workgroup.start(number, &traces);
    for (int yields = 0; !workgroup.run(); ++yields)
      if (yields == mostYields)
        workgroup.abortWaiting("it waits for another workgroup, so the timing model cannot sample it");
    Sample sample{.statistics = workgroup.total(), .executions = std::vector<uint32_t>(costs.size())};
    std::unordered_set<uint64_t> lines;
    for (const Trace& trace : traces) {
      lines.insert(trace.lines.begin(), trace.lines.end());
      for (const Trace::Event& event : trace.events)
        ++sample.executions[event.instruction];
    }
    sample.memoryBytes = memoryBytesOf(lines);
    const double missRate =
        sample.memoryBytes / cacheLineBytes / static_cast<double>(std::max<size_t>(1, lines.size()));
    sample.replay = replay(traces, static_cast<int>(copies), costs, shareOfMemory(missRate));
    return sample;
  }

  /// The caches are taken to catch all reuse: a workgroup fetches the lines that it touches, but no more than
  /// its even share of each buffer.
  double memoryBytesOf(const std::unordered_set<uint64_t>& lines) const {
    std::map<const Buffer*, double> touched;
    for (const uint64_t line : lines)
      if (const Buffer* buffer = dispatch.memory.bufferAt(line * cacheLineBytes))
        touched[buffer] += cacheLineBytes;
    double bytes = 0;
    for (const auto& [buffer, own] : touched)
      bytes += std::min(own, static_cast<double>(buffer->bytes) / dispatch.workgroups);
    return bytes;
  }

  MemoryShare shareOfMemory(double missRate) const {
    constexpr double channels = Machine::dies * Machine::l2ChannelsPerDie;
    // All the compute units that have work ask at the same time.
    const double units = std::min(dispatch.chip.computeUnits, dispatch.workgroups);
    const double bytes = cacheLineBytes * units;
    return {.l2Cycles = bytes / (channels * Machine::l2ChannelBytesPerCycle),
            .hbmCycles = bytes / machine.hbmBytesPerSecond * clockHz,
            .atomicCycles = units / (channels * machine.peakClockHz) * clockHz,
            .l2MissRate = missRate};
  }

  Timing summarise() const {
    std::vector<double> cycles;
    cycles.reserve(samples.size());
    for (const Sample& sample : samples)
      cycles.push_back(sample.replay.cycles);
    const uint32_t units = dispatch.chip.computeUnits;
    Timing timing{
        .cycles = spreadOverChip(numbers, cycles, dispatch.workgroups, units / Machine::dies * copies),
        .clockHz = clockHz,
        .workgroupsPerComputeUnit = dispatch.occupancy,
        .wavesPerSimd = (dispatch.occupancy * dispatch.waves + simdsPerComputeUnit - 1) / simdsPerComputeUnit,
        .sampledWorkgroups = static_cast<uint32_t>(samples.size())};
    const double workgroupsPerSample =
        static_cast<double>(dispatch.workgroups) / static_cast<double>(samples.size());
    // What one cycle of a replay is of all the chip's cycles.
    const double cycleShare = workgroupsPerSample / copies / (timing.cycles * units);
    double busy = 0;
    for (const Sample& sample : samples) {
      for (size_t activity = 0; activity + 1 < activityCount; ++activity) {
        timing.shares[activity] += sample.replay.activities[activity] * cycleShare;
        busy += sample.replay.activities[activity] * cycleShare;
      }
      timing.statistics += sample.statistics;
      timing.memoryBytes += sample.memoryBytes * workgroupsPerSample;
      timing.ldsBusyShare += sample.replay.ldsCycles * cycleShare;
    }
    for (const auto count : Statistics::counts)
      timing.statistics.*count =
          std::llround(static_cast<double>(timing.statistics.*count) * workgroupsPerSample);
    timing.shares.back() = std::max(0.0, 1 - busy);
    timing.profile = profile(cycleShare);
    return timing;
  }

  std::vector<InstructionTiming> profile(double cycleShare) const {
    std::vector<InstructionTiming> rows;
    for (size_t index = 0; index < costs.size(); ++index) {
      const Instruction& in = dispatch.object.code[index];
      InstructionTiming row{in.address, in.text};
      for (const Sample& sample : samples) {
        row.executions += sample.executions[index] / static_cast<double>(samples.size() * dispatch.waves);
        row.idleShare += sample.replay.idleByInstruction[index] * cycleShare;
      }
      if (row.executions > 0)
        rows.push_back(std::move(row));
    }
    return rows;
  }

  Dispatch& dispatch;
  const Machine& machine;
  const TimingOptions& options;
  double clockHz;
  uint32_t copies; ///< The workgroups that share a compute unit.
  std::vector<uint32_t> numbers;
  std::vector<IssueCost> costs;
  std::vector<Sample> samples;
};

} // namespace

Timing modelTiming(const CodeObject& code, const Launch& launch, Memory& memory,
                   const TimingOptions& options) {
  const Options unchecked{.checks = false, .countsBankConflicts = true};
  Dispatch dispatch(code, launch, memory, unchecked);
  return Model(dispatch, options).run();
}

std::string_view nameOf(Activity activity) {
  static constexpr std::array<std::string_view, activityCount> names{
      "matrix", "vector ALU", "other issue", "LDS wait", "memory wait", "barrier", "no work"};
  return names[static_cast<size_t>(activity)];
}

} // namespace samebits::emulator
