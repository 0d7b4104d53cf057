// The parts of a compute unit that serve requests one after another. Times are in cycles.
#pragma once

#include "emulator/execute/trace.h"
#include "emulator/timing/machine.h"

#include <algorithm>
#include <span>
#include <unordered_set>

namespace samebits::emulator {

/// Something with a bandwidth.
class Pipe {
public:
  /// When a request that arrives at `time` has been served.
  double serve(double time, double cycles) { return freeAt = std::max(freeAt, time) + cycles; }

private:
  double freeAt = 0;
};

/// The times at which the last `Size` requests end, which is all that a queue of that size needs to know.
template <size_t Size> class Window {
public:
  void push(double end) { ends[count++ % Size] = end; }
  /// When at most `left` requests are still there.
  double drainedTo(size_t left) const {
    return left >= Size || left >= count ? 0 : ends[(count - 1 - left) % Size];
  }
  double hasRoomAt() const { return drainedTo(Size - 1); }

private:
  std::array<double, Size> ends{};
  size_t count = 0;
};

/// A compute unit's share of what the whole chip has, in cycles for one cache line.
struct MemoryShare {
  double l2Cycles = 0;
  double hbmCycles = 0;
  double atomicCycles = 0; ///< For one word.
  double l2MissRate = 0;
};

/// The way from a compute unit through L1 and L2 to HBM.
class MemoryPath {
public:
  struct Times {
    double accepted; ///< When L1 has taken the request.
    double done;
  };

  explicit MemoryPath(const MemoryShare& share) : share(share) {}

  /// `salt` keeps apart the addresses of workgroups that replay the same trace.
  Times request(double time, std::span<const uint64_t> lines, uint64_t salt, bool isLoad, int atomicWords) {
    constexpr double addressCycles = 4;
    const double dataCycles = static_cast<double>(lines.size()) * cacheLineBytes / Machine::l1BytesPerCycle;
    const double accepted = l1.serve(time, std::max(addressCycles, dataCycles));
    double done = accepted + Machine::l1Latency;
    if (atomicWords != 0)
      done = atomics.serve(accepted, share.atomicCycles * atomicWords) + Machine::hbmLatency;
    for (const uint64_t line : lines) {
      if (isLoad && hitsL1(line + salt))
        continue;
      done = std::max(done, l2.serve(accepted, share.l2Cycles) + Machine::l2Latency);
      // Only a line's first use can miss L2, and the misses are spread evenly over those.
      owedMisses += used.insert(line + salt).second ? share.l2MissRate : 0;
      if (owedMisses >= 1) {
        owedMisses -= 1;
        done = std::max(done, hbm.serve(accepted, share.hbmCycles) + Machine::hbmLatency);
      }
    }
    return {accepted, done};
  }

private:
  static constexpr size_t ways = 16;
  static constexpr size_t sets = Machine::l1Bytes / cacheLineBytes / ways;

  /// The most recently used line of a set comes first.
  bool hitsL1(uint64_t line) {
    auto& set = cached[(line * 0x9e3779b97f4a7c15 >> 32) % sets];
    auto* const found = std::find(set.begin(), set.end() - 1, line);
    const bool hits = *found == line;
    std::copy_backward(set.begin(), found, found + 1);
    set[0] = line;
    return hits;
  }

  MemoryShare share;
  Pipe l1, l2, hbm, atomics;
  double owedMisses = 0;
  std::unordered_set<uint64_t> used;
  std::array<std::array<uint64_t, ways>, sets> cached{};
};

} // namespace samebits::emulator
