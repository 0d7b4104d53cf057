// The constants of the timing model. docs/timing-model.md says which are sourced and which assumed.
#pragma once

#include "emulator/isa/chip.h"
#include "emulator/isa/wait_counts.h"

namespace samebits::emulator {

/// A SIMD gets to issue once in four cycles, so the model steps in such ticks.
inline constexpr int cyclesPerTick = 4;

struct Machine {
  double peakClockHz = 0;
  /// Power holds the clock far below its peak under matrix work. This is the model's one fitted figure.
  double effectiveClockHz = 0;
  double hbmBytesPerSecond = 0;
  int transcendentalTicks = 0;
  /// For how long an MFMA on the matrix core keeps other vector instructions from issuing.
  int mfmaIssueTicks = 0;

  static constexpr int dies = 8;
  static constexpr int l2ChannelsPerDie = 16;
  static constexpr int l2ChannelBytesPerCycle = 128;
  static constexpr int l1Bytes = 32 << 10;
  static constexpr int l1BytesPerCycle = 64;
  static constexpr int ldsQueueEntries = 8; ///< For each pair of SIMDs.
  static constexpr int memoryQueueEntries = 16;
  static constexpr int takenBranchTicks = 4;

  // Latencies, in cycles.
  static constexpr int ldsLatency = 60;
  static constexpr int scalarLatency = 100;
  static constexpr int l1Latency = 120;
  static constexpr int l2Latency = 300;
  static constexpr int hbmLatency = 800;
};

const Machine& machineOf(const Chip& chip);

/// How an instruction uses a SIMD.
struct IssueCost {
  enum class Port : uint8_t { Vector, Scalar, Memory, Branch, None };
  enum class Action : uint8_t { None, Wait, Barrier, SetPriority, Write };

  Port port = Port::None;
  Action action = Action::None;
  Queue queue = Queue::None;
  uint8_t ticks = 1;       ///< For which it holds its wave and its port.
  uint8_t matrixTicks = 0; ///< For which it holds the matrix unit.
  bool isMfma = false;
  uint16_t immediate = 0;
};

IssueCost issueCostOf(const Instruction& in, const Machine& machine);

} // namespace samebits::emulator
