// In each tick, a SIMD issues at most one instruction from each wave and one to each port. It offers the
// ports to its waves by priority, and then oldest first.
#include "emulator/timing/compute_unit.h"

#include <cmath>
#include <utility>

namespace samebits::emulator {
namespace {

using Action = IssueCost::Action;
using Port = IssueCost::Port;

constexpr int64_t never = INT64_MAX;

int64_t tickAt(double cycle) {
  return static_cast<int64_t>(std::ceil(cycle / cyclesPerTick));
}

struct WaveState {
  const Trace::Event* event = nullptr;
  const Trace::Event* end = nullptr;
  const uint64_t* lines = nullptr;
  int copy = 0;
  int priority = 0;
  int64_t readyAt = 0;
  /// What it is doing or waiting for until then, and at which instruction.
  Activity activity = Activity::OtherIssue;
  uint32_t instruction = 0;
  Window<64> memory;
  Window<16> lds;
  double scalarsDoneAt = 0;
};

struct Simd {
  std::vector<WaveState*> waves;
  std::array<int64_t, 4> portFreeAt{};
  int64_t matrixFreeAt = 0;
  int64_t mfmaEndsAt = 0;
  bool reordered = false;
};

class ComputeUnit {
public:
  ComputeUnit(std::span<const Trace> traces, int copies, std::span<const IssueCost> costs,
              const MemoryShare& share)
      : costs(costs), path(share), running(copies, static_cast<int>(traces.size())), arrived(copies) {
    waves.reserve(copies * traces.size());
    for (int copy = 0; copy < copies; ++copy)
      for (const Trace& trace : traces) {
        waves.push_back(
            {trace.events.data(), trace.events.data() + trace.events.size(), trace.lines.data(), copy});
        simds[(waves.size() - 1) % simds.size()].waves.push_back(&waves.back());
      }
    live = waves.size();
    result.idleByInstruction.resize(costs.size());
  }

  Replay run() {
    for (; live != 0; ++tick)
      for (size_t turn = 0; turn < simds.size(); ++turn) {
        const size_t index = (turn + tick) % simds.size();
        step(simds[index], ldsQueues[index / 2]);
      }
    result.cycles = static_cast<double>(tick * cyclesPerTick);
    return std::move(result);
  }

private:
  using LdsQueue = Window<Machine::ldsQueueEntries>;

  void step(Simd& simd, LdsQueue& ldsQueue) {
    const WaveState* busiest = nullptr;
    for (WaveState* wave : simd.waves) {
      if (wave->readyAt <= tick)
        advance(*wave, simd, ldsQueue);
      if (!busiest || wave->activity < busiest->activity)
        busiest = wave;
    }
    // An idle matrix unit is blamed on the wave that is nearest to feeding it.
    constexpr double simdCycles = static_cast<double>(cyclesPerTick) / simdsPerComputeUnit;
    const Activity activity = simd.mfmaEndsAt > tick ? Activity::Matrix
                              : busiest              ? busiest->activity
                                                     : Activity::NoWork;
    result.activities[static_cast<size_t>(activity)] += simdCycles;
    if (activity != Activity::Matrix && activity != Activity::NoWork)
      result.idleByInstruction[busiest->instruction] += simdCycles;
    if (std::exchange(simd.reordered, false))
      std::ranges::sort(simd.waves, {},
                        [](const WaveState* wave) { return std::pair(-wave->priority, wave); });
  }

  /// Holds the wave until a cycle, if that is still to come.
  bool holdUntil(WaveState& wave, double cycle, Activity activity) const {
    if (cycle <= now())
      return false;
    wave.readyAt = tickAt(cycle);
    wave.activity = activity;
    return true;
  }

  bool isHeld(WaveState& wave, const IssueCost& cost, const LdsQueue& ldsQueue) const {
    if (cost.action == Action::Wait) {
      const uint32_t lgkm = leftAfterWait(Queue::Lds, cost.immediate);
      return holdUntil(wave, wave.memory.drainedTo(leftAfterWait(Queue::VectorMemory, cost.immediate)),
                       Activity::MemoryWait) ||
             holdUntil(wave, wave.lds.drainedTo(lgkm), Activity::LdsWait) ||
             holdUntil(wave, lgkm == 0 ? wave.scalarsDoneAt : 0, Activity::MemoryWait);
    }
    if (cost.queue == Queue::Lds)
      return holdUntil(wave, std::max(ldsQueue.hasRoomAt(), wave.lds.hasRoomAt()), Activity::LdsWait);
    return cost.queue == Queue::VectorMemory &&
           holdUntil(wave, std::max(memoryQueue.hasRoomAt(), wave.memory.hasRoomAt()), Activity::MemoryWait);
  }

  void advance(WaveState& wave, Simd& simd, LdsQueue& ldsQueue) {
    if (wave.event == wave.end)
      return retire(wave);
    wave.instruction = wave.event->instruction;
    const IssueCost& cost = costs[wave.instruction];
    wave.activity = Activity::OtherIssue;
    if (isHeld(wave, cost, ldsQueue))
      return;
    if (cost.port != Port::None) {
      int64_t& freeAt = simd.portFreeAt[static_cast<int>(cost.port)];
      wave.readyAt = std::max(freeAt, cost.matrixTicks ? simd.matrixFreeAt : 0);
      if (wave.readyAt > tick)
        return;
      freeAt = tick + cost.ticks;
    }
    wave.readyAt = tick + cost.ticks;
    if (cost.port == Port::Vector)
      wave.activity = Activity::VectorAlu;
    if (cost.matrixTicks)
      simd.matrixFreeAt = tick + cost.matrixTicks;
    if (cost.isMfma)
      simd.mfmaEndsAt = simd.matrixFreeAt;
    const Trace::Event& event = *wave.event++;
    if (cost.queue != Queue::None)
      request(wave, cost, event, ldsQueue);
    else if (cost.port == Port::Branch && wave.event != wave.end &&
             wave.event->instruction != event.instruction + 1)
      wave.readyAt = tick + Machine::takenBranchTicks;
    else if (cost.action == Action::Barrier)
      arrive(wave);
    else if (cost.action == Action::SetPriority)
      simd.reordered |= std::exchange(wave.priority, cost.immediate & 3) != wave.priority;
  }

  void request(WaveState& wave, const IssueCost& cost, const Trace::Event& event, LdsQueue& ldsQueue) {
    const std::span lines(wave.lines, event.lines);
    wave.lines += event.lines;
    if (cost.queue == Queue::Scalar) {
      wave.scalarsDoneAt = now() + Machine::scalarLatency;
      return;
    }
    // An instruction that only crosses lanes still takes a turn.
    const double ldsCycles = cost.queue == Queue::Lds ? std::max<int>(event.ldsCycles, 2) : event.ldsCycles;
    const double served = lds.serve(now(), ldsCycles);
    result.ldsCycles += ldsCycles;
    if (cost.queue == Queue::Lds) {
      ldsQueue.push(served);
      wave.lds.push(served + Machine::ldsLatency);
      return;
    }
    const auto times = path.request(now(), lines, static_cast<uint64_t>(wave.copy) << 48,
                                    cost.action != Action::Write, event.words);
    memoryQueue.push(times.accepted);
    wave.memory.push(std::max(times.done, wave.memory.drainedTo(0)));
  }

  void arrive(WaveState& wave) {
    wave.readyAt = never;
    wave.activity = Activity::Barrier;
    ++arrived[wave.copy];
    releaseBarrier(wave.copy);
  }

  void releaseBarrier(int copy) {
    if (arrived[copy] != running[copy])
      return;
    arrived[copy] = 0;
    for (WaveState& wave : waves)
      if (wave.copy == copy && wave.activity == Activity::Barrier)
        wave.readyAt = tick + 1;
  }

  /// A wave keeps its registers until its stores are done.
  void retire(WaveState& wave) {
    if (holdUntil(wave, wave.memory.drainedTo(0), Activity::MemoryWait))
      return;
    wave.readyAt = never;
    wave.activity = Activity::NoWork;
    --live;
    --running[wave.copy];
    releaseBarrier(wave.copy);
  }

  double now() const { return static_cast<double>(tick * cyclesPerTick); }

  std::span<const IssueCost> costs;
  std::vector<WaveState> waves;
  std::array<Simd, simdsPerComputeUnit> simds;
  Pipe lds;
  std::array<LdsQueue, simdsPerComputeUnit / 2> ldsQueues;
  Window<Machine::memoryQueueEntries> memoryQueue;
  MemoryPath path;
  std::vector<int> running; ///< This and the next count waves, for each copy.
  std::vector<int> arrived;
  size_t live = 0;
  int64_t tick = 0;
  Replay result;
};

} // namespace

Replay replay(std::span<const Trace> waves, int copies, std::span<const IssueCost> costs,
              const MemoryShare& share) {
  return ComputeUnit(waves, copies, costs, share).run();
}

} // namespace samebits::emulator
