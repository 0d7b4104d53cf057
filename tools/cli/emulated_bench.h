#pragma once

#include "emulator/timing.h"
#include "tools/cli/report.h"

namespace samebits::cli {

/// Reports each launch that `bench` sends to the emulator: what it executes, and its time in the model.
class EmulatedBench {
public:
  EmulatedBench(const Options& options, Report& report) : options(options), report(report) {}

  void add(const emulator::CodeObject& code, const emulator::Launch& launch, emulator::Memory& memory,
           emulator::Options settings);
  /// Sums up the launches since the last call, under this name.
  void finish(std::string_view name);

private:
  void printTiming(const emulator::Timing& timing) const;

  const Options& options;
  Report& report;
  /// Once a launch has only been sampled, later ones read what it left unwritten.
  bool anySampled = false;

  struct Totals {
    std::vector<Json> kernels;
    emulator::Statistics counts;
    double modelledSeconds = 0;
    double memoryBytes = 0;
    double emulatorSeconds = 0;
    bool sampled = false;
  } totals;
};

} // namespace samebits::cli
