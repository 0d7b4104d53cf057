#pragma once

#include "emulator/execute/program.h"
#include "emulator/memory/global_memory.h"

#include <set>

namespace samebits::emulator {

/// One launch, checked and laid out: all that its workgroups share.
struct Dispatch {
  /// A launch that the hardware would refuse is Error(BadInput).
  Dispatch(const CodeObject& code, const Launch& launch, Memory& memory, const Options& options);

  /// The registers that the hardware sets before a wave's first instruction.
  void startWave(Wave& wave, const std::array<uint32_t, 3>& workgroupId) const;

  const ObjectFile& object;
  const Chip& chip;
  const Program& program;
  const KernelInfo& kernel;
  const KernelEntry& entry;
  const Launch& launch;
  const Options& options;
  GlobalMemory memory;

  uint32_t workgroups = 0;
  uint32_t threads = 0; ///< This and the next three are for each workgroup.
  uint32_t waves = 0;
  uint32_t ldsBytes = 0;
  uint32_t scratchBytes = 0;
  uint32_t occupancy = 0; ///< Workgroups on each compute unit.

  std::mutex faultMutex;
  std::set<uint32_t> faulted;

private:
  void checkShape();
  void layOutArguments();

  std::vector<std::byte> kernarg;
  std::array<uint32_t, 16> packet{}; ///< HSA's kernel dispatch packet.
};

} // namespace samebits::emulator
