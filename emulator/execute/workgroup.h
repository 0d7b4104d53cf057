#pragma once

#include "emulator/execute/dispatch.h"
#include "emulator/execute/trace.h"

namespace samebits::emulator {

/// SplitMix64. Unlike the standard distributions, it draws the same numbers with any C++ library.
class Random {
public:
  explicit Random(uint64_t seed = 0) : state(seed) {}
  uint64_t next() {
    uint64_t bits = state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }
  uint64_t below(uint64_t end) { return next() % end; }

private:
  uint64_t state;
};

/// The waves and the LDS of one workgroup. It is reused for one workgroup after another.
class Workgroup {
public:
  explicit Workgroup(Dispatch& dispatch);
  Workgroup(const Workgroup&) = delete;
  Workgroup& operator=(const Workgroup&) = delete;

  /// Records each wave in `traces`, if given.
  void start(uint32_t workgroupNumber, std::vector<Trace>* traces = nullptr);
  /// Runs until it ends (true), or until a wave yields to other workgroups (false).
  bool run();
  /// What every workgroup that ran here did.
  Statistics total() const;
  /// Faults at the instruction where a wave last yielded.
  [[noreturn]] void abortWaiting(const std::string& fault) const { lastToYield->abort(fault); }

  Dispatch& dispatch;
  uint32_t number = 0;
  std::array<uint32_t, 3> id{};
  uint32_t phase = 0;
  uint64_t acquiredAt = 0;
  Lds lds;
  Statistics statistics; ///< Without the counts of instructions.

private:
  void poison(Wave& wave, uint32_t pattern) const;
  Wave* chooseWave();
  void execute(Wave& wave, uint64_t budget);

  std::vector<Wave> waves;
  std::vector<uint64_t> executed; ///< By instruction.
  Random random;
  size_t turn = 0;
  const Wave* lastToYield = nullptr;
};

} // namespace samebits::emulator
