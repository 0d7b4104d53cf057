#include "tools/cli/emulated_bench.h"

#include "support/stopwatch.h"
#include "tools/cli/measure.h"

namespace samebits::cli {
namespace {

using emulator::Activity;

/// Some seconds of emulation. A longer launch is sampled, and its counts are scaled up.
constexpr uint64_t mostInstructionsToRun = 50'000'000;

Json::Members membersOf(const emulator::Statistics& counts) {
  return {{"workgroups", counts.workgroups},
          {"instructions", counts.instructions},
          {"mfma", counts.mfma},
          {"mfma_flop", counts.mfmaFlop},
          {"vector_alu", counts.vectorAlu},
          {"transcendental", counts.transcendental},
          {"lds", counts.lds},
          {"vector_memory", counts.vectorMemory},
          {"float_atomics", counts.floatAtomics},
          {"lds_conflict_cycles", counts.ldsConflictCycles},
          {"bytes_read", counts.globalBytesRead},
          {"bytes_written", counts.globalBytesWritten}};
}

Json jsonOf(const emulator::Timing& timing) {
  Json::Members shares;
  for (size_t activity = 0; activity < emulator::activityCount; ++activity)
    shares.emplace_back(nameOf(static_cast<Activity>(activity)), timing.shares[activity]);
  return Json::object({{"seconds", timing.seconds()},
                       {"cycles", timing.cycles},
                       {"clock_hz", timing.clockHz},
                       {"shares", Json::object(shares)},
                       {"lds_busy_share", timing.ldsBusyShare},
                       {"hbm_bytes", timing.memoryBytes},
                       {"workgroups_per_compute_unit", timing.workgroupsPerComputeUnit},
                       {"waves_per_simd", timing.wavesPerSimd}});
}

} // namespace

void EmulatedBench::add(const emulator::CodeObject& code, const emulator::Launch& launch,
                        emulator::Memory& memory, emulator::Options settings) {
  if (anySampled && isSecondPass(launch.kernel))
    return;
  const emulator::Timing timing = emulator::modelTiming(code, launch, memory);
  const bool sampled = timing.statistics.instructions > mostInstructionsToRun;
  settings.checks &= !anySampled;
  settings.countsBankConflicts = true;
  const Stopwatch stopwatch;
  const emulator::Statistics counts =
      sampled ? timing.statistics : emulator::run(code, launch, memory, settings);
  totals.emulatorSeconds += stopwatch.seconds();
  anySampled |= sampled;
  clearProgress();

  const emulator::KernelInfo& kernel = code.kernel(launch.kernel);
  const uint32_t ldsBytes = kernel.ldsBytes + launch.dynamicLdsBytes;
  report.line("  {}: {} workgroups of {} threads; {} vector registers, {} spilled; {} bytes of LDS",
              kernel.name, counts.workgroups, launch.block[0], kernel.vectorRegisters, kernel.vectorSpills,
              ldsBytes);
  report.line("    {} {} instructions: {} MFMA, {} vector, {} transcendental, {} LDS, {} memory",
              sampled ? fmt::format("from {} workgroups, about", timing.sampledWorkgroups) : "executed",
              counts.instructions, counts.mfma, counts.vectorAlu, counts.transcendental, counts.lds,
              counts.vectorMemory);
  report.line("    {} LDS conflict cycles; {} bytes read, {} written", counts.ldsConflictCycles,
              counts.globalBytesRead, counts.globalBytesWritten);
  printTiming(timing);

  Json::Members members{{"name", kernel.name},
                        {"threads", launch.block[0]},
                        {"vector_registers", kernel.vectorRegisters},
                        {"vector_spills", kernel.vectorSpills},
                        {"scalar_spills", kernel.scalarSpills},
                        {"lds_bytes", ldsBytes},
                        {"sampled", sampled},
                        {"modelled", jsonOf(timing)}};
  std::ranges::move(membersOf(counts), std::back_inserter(members));
  totals.kernels.push_back(Json::object(members));
  totals.counts += counts;
  totals.modelledSeconds += timing.seconds();
  totals.memoryBytes += timing.memoryBytes;
  totals.sampled |= sampled;
}

void EmulatedBench::printTiming(const emulator::Timing& timing) const {
  report.line("    modelled: {:.0f} cycles at {:.2f} GHz; waves per SIMD {}; matrix unit busy "
              "{:.1f}%, LDS {:.1f}%",
              timing.cycles, timing.clockHz * 1e-9, timing.wavesPerSimd, 100 * timing.share(Activity::Matrix),
              100 * timing.ldsBusyShare);
  std::string stalls;
  for (size_t activity = 1; activity < emulator::activityCount; ++activity)
    stalls += fmt::format("{}{} {:.1f}%", stalls.empty() ? "" : ", ", nameOf(static_cast<Activity>(activity)),
                          100 * timing.shares[activity]);
  report.line("    modelled stalls: {}", stalls);
  if (!options.profile)
    return;
  report.line("    {:>8} {:>10} {:>7}  instruction", "address", "runs/wave", "stall");
  for (const emulator::InstructionTiming& row : timing.profile)
    report.line("    {:8x} {:10.1f} {:6.2f}%  {}", row.address, row.executions, 100 * row.idleShare,
                row.text);
}

void EmulatedBench::finish(std::string_view name) {
  const double perSecond = totals.modelledSeconds > 0 ? 1 / totals.modelledSeconds : 0;
  const auto flop = static_cast<double>(totals.counts.mfmaFlop);
  report.line("  in all {} MFMA, {:.4g} GFLOP; modelled, not measured: {:.4g} ms, {:.0f} TFLOP/s of MFMA, "
              "{:.2f} TB/s of HBM",
              totals.counts.mfma, flop * 1e-9, totals.modelledSeconds * 1e3, flop * perSecond * 1e-12,
              totals.memoryBytes * perSecond * 1e-12);
  Json::Members members = membersOf(totals.counts);
  members.insert(members.end(), {{"sampled", totals.sampled},
                                 {"modelled_seconds", totals.modelledSeconds},
                                 {"modelled_hbm_bytes", totals.memoryBytes},
                                 {"kernels", totals.kernels}});
  if (!totals.sampled) {
    report.line("  emulating them took {:.3g} s", totals.emulatorSeconds);
    members.emplace_back("emulator_seconds", totals.emulatorSeconds);
  }
  report.set(name, Json::object(members));
  totals = {};
}

} // namespace samebits::cli
