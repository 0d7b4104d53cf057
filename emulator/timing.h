// Estimates how long a launch takes on a whole MI300X or MI355X. These are modelled figures, never measured
// ones: docs/timing-model.md gives the model, its error and what it leaves out.
#pragma once

#include "emulator/emulator.h"

namespace samebits::emulator {

/// What a SIMD does in a cycle. All but the first are the causes for which its matrix unit is idle.
enum class Activity : uint8_t {
  Matrix,
  VectorAlu,  ///< Vector arithmetic that no MFMA hides.
  OtherIssue, ///< Scalar instructions, no-ops, branches, and issuing memory instructions.
  LdsWait,
  MemoryWait,
  Barrier,
  NoWork, ///< It has no wave: the grid is small, or its workgroups are spread unevenly.
};
inline constexpr size_t activityCount = 7;

/// "matrix", "vector ALU", ...
std::string_view nameOf(Activity activity);

struct TimingOptions {
  /// The most workgroups to execute. Fewer are if the first ones all do the same work.
  uint32_t samples = 16;
  /// Replaces the chip's fitted clock, if not 0.
  double clockHz = 0;
  /// Host threads; 0 means one for each core.
  uint32_t threads = 0;
};

struct InstructionTiming {
  uint64_t address = 0;
  std::string text;
  double executions = 0; ///< By a wave, on average.
  double idleShare = 0;  ///< The part of the launch's time for which it kept a matrix unit idle.
};

struct Timing {
  double cycles = 0;
  double clockHz = 0;
  /// Each activity's part of all the chip's SIMD cycles. They add up to 1.
  std::array<double, activityCount> shares{};
  Statistics statistics;   ///< Scaled up from the samples.
  double ldsBusyShare = 0; ///< The part of the time for which an LDS is serving.
  double memoryBytes = 0;  ///< To and from HBM.
  uint32_t workgroupsPerComputeUnit = 0;
  uint32_t wavesPerSimd = 0;
  uint32_t sampledWorkgroups = 0;
  std::vector<InstructionTiming> profile; ///< The instructions that ran, by address.

  double seconds() const { return cycles / clockHz; }
  double share(Activity activity) const { return shares[static_cast<size_t>(activity)]; }
};

/// Executes a sample of the workgroups, so outputs are left partly written, and replays them on a cycle model
/// of a compute unit. What steers the kernel, such as a table of tiles, has to be in memory already.
Timing modelTiming(const CodeObject& code, const Launch& launch, Memory& memory,
                   const TimingOptions& options = {});

} // namespace samebits::emulator
