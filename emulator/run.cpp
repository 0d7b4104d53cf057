// The order in which a launch's workgroups run, and the host threads that run them.
#include "emulator/emulator.h"
#include "emulator/execute/workgroup.h"
#include "support/interrupt.h"

#include <algorithm>
#include <thread>

namespace samebits::emulator {
namespace {

/// The workgroups on the device. They start in index order as others end, and a seed picks which of them
/// runs.
class Residents {
public:
  struct Resident {
    uint32_t number = 0;
    Workgroup* started = nullptr;
  };

  explicit Residents(const Dispatch& dispatch)
      : total(dispatch.workgroups), shuffles(dispatch.options.scheduleSeed != 0),
        random(dispatch.options.scheduleSeed) {
    const uint64_t units =
        dispatch.options.computeUnits ? dispatch.options.computeUnits : dispatch.chip.computeUnits;
    while (residents.size() < units * dispatch.occupancy && dispatched < total)
      residents.push_back({dispatched++});
  }

  size_t size() const { return residents.size(); }

  /// Takes one out, to be put back if it has to wait and replaced if it ends.
  Resident take() {
    if (shuffles)
      std::swap(residents.front(), residents[random.below(residents.size())]);
    const Resident taken = residents.front();
    residents.pop_front();
    return taken;
  }
  void putBack(const Resident& resident) { residents.push_back(resident); }
  void replace() {
    if (dispatched < total)
      residents.push_back({dispatched++});
  }

private:
  uint32_t total;
  uint32_t dispatched = 0;
  bool shuffles;
  Random random;
  std::deque<Resident> residents;
};

void reportProgress(const Dispatch& dispatch, uint64_t done) {
  if (dispatch.options.progress)
    dispatch.options.progress(done, dispatch.workgroups);
}

/// For kernels whose workgroups affect each other: one host thread, so that the seed alone fixes the order.
Statistics runInTurns(Dispatch& dispatch) {
  constexpr uint64_t idleTurnsEach = 20000;
  Residents residents(dispatch);
  std::deque<Workgroup> pool;
  std::vector<Workgroup*> spare;
  uint64_t done = 0;
  uint64_t idleTurns = 0;
  while (residents.size() != 0) {
    auto resident = residents.take();
    if (!resident.started) {
      if (spare.empty())
        spare.push_back(&pool.emplace_back(dispatch));
      resident.started = spare.back();
      spare.pop_back();
      resident.started->start(resident.number);
    }
    Workgroup& workgroup = *resident.started;
    const auto before = std::pair(dispatch.memory.writeCount(), workgroup.phase);
    if (workgroup.run()) {
      spare.push_back(&workgroup);
      residents.replace();
      idleTurns = 0;
      reportProgress(dispatch, ++done);
      continue;
    }
    residents.putBack(resident);
    idleTurns = before == std::pair(dispatch.memory.writeCount(), workgroup.phase) ? idleTurns + 1 : 0;
    if (idleTurns > idleTurnsEach * residents.size())
      workgroup.abortWaiting("deadlock: every workgroup on the device is waiting, and none writes anything");
  }
  Statistics statistics;
  for (const Workgroup& workgroup : pool)
    statistics += workgroup.total();
  return statistics;
}

/// For kernels whose workgroups are independent.
class ParallelRun {
public:
  explicit ParallelRun(Dispatch& dispatch) : dispatch(dispatch), residents(dispatch) {}

  Statistics run() {
    const uint32_t wanted =
        dispatch.options.threads ? dispatch.options.threads : std::thread::hardware_concurrency();
    {
      std::vector<std::jthread> helpers;
      for (size_t i = 1, count = std::min<size_t>(wanted, dispatch.workgroups); i < count; ++i)
        helpers.emplace_back([this] { work(false); });
      work(true);
    }
    if (failure)
      std::rethrow_exception(failure);
    if (reported != done)
      reportProgress(dispatch, done);
    return statistics;
  }

private:
  void work(bool isLauncher) {
    const Watching watching(stop);
    uint64_t place = 0;
    try {
      Workgroup workgroup(dispatch);
      while (const auto number = next(place)) {
        workgroup.start(*number);
        while (!workgroup.run()) {
        }
        const uint64_t finished = ++done;
        if (isLauncher)
          reportProgress(dispatch, reported = finished);
      }
      const std::scoped_lock lock(mutex);
      statistics += workgroup.total();
    } catch (...) {
      // The fault that one thread alone would have met first is the one to report.
      const std::scoped_lock lock(mutex);
      if (!failure || place < failedPlace) {
        failure = std::current_exception();
        failedPlace = place;
      }
    }
  }

  std::optional<uint32_t> next(uint64_t& place) {
    const std::scoped_lock lock(mutex);
    if (failure || residents.size() == 0)
      return std::nullopt;
    place = taken++;
    const uint32_t number = residents.take().number;
    residents.replace();
    return number;
  }

  Dispatch& dispatch;
  const StopFlag* stop = StopFlag::watched();
  std::mutex mutex;
  Residents residents;
  uint64_t taken = 0;
  std::atomic<uint64_t> done = 0;
  uint64_t reported = 0;
  Statistics statistics;
  std::exception_ptr failure;
  uint64_t failedPlace = 0;
};

} // namespace

Statistics run(const CodeObject& code, const Launch& launch, Memory& memory, const Options& options) {
  Dispatch dispatch(code, launch, memory, options);
  return dispatch.program.sharesMemory ? runInTurns(dispatch) : ParallelRun(dispatch).run();
}

Statistics& Statistics::operator+=(const Statistics& other) {
  for (const auto count : counts)
    this->*count += other.*count;
  return *this;
}

} // namespace samebits::emulator
