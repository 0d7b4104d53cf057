#pragma once

#include "emulator/isa/wait_counts.h"
#include "emulator/memory/access.h"
#include "emulator/memory/lds.h"

#include <memory>

namespace samebits::emulator {

class Workgroup;
struct Trace;

/// The high halves of the flat addresses that mean LDS and scratch. No host pointer has them.
inline constexpr uint32_t ldsAperture = 0x10000;
inline constexpr uint32_t scratchAperture = 0x20000;

/// The memory instructions that a wave has issued and not yet waited for.
struct InFlight {
  std::deque<const Instruction*> instructions;
  uint64_t issued = 0;
  RegisterSet awaited; ///< What they will write.
};

/// The state of one wave, and its ways out to memory.
struct Wave {
  enum class Status : uint8_t { Running, Yielded, AtBarrier, Ended };

  std::array<uint32_t, reg::firstVector + 2> scalars{};
  bool scc = false;
  Status status = Status::Running;
  uint32_t next = 0; ///< The index of the instruction after the one that is executing.
  uint32_t mode = 0;
  uint32_t indexedOperands = 0; ///< While s_set_gpr_idx_on is in force: sources 0 to 2, then the destination.
  int index = 0;
  Workgroup* workgroup = nullptr;
  std::unique_ptr<Rows<reg::count - reg::firstVector>> vectors;
  std::vector<uint8_t> scratch;

  std::array<InFlight, queueCount> inFlight;
  RegisterSet awaited; ///< From any queue.
  uint64_t waitStates = 0;
  std::vector<uint64_t> hazardStarts; ///< When each hazard's first instruction last ran, in wait states.
  Trace* trace = nullptr;

  uint32_t* vector(int registerIndex) const { return vectors->row(registerIndex - reg::firstVector); }
  uint64_t pair(int first) const { return scalars[first] | uint64_t{scalars[first + 1]} << 32; }
  void setPair(int first, uint64_t value) {
    scalars[first] = value;
    scalars[first + 1] = value >> 32;
  }
  LaneMask exec() const { return pair(reg::exec); }
  bool keepsF32Denormals() const { return (mode >> 4 & 3) == 3; }

  void admitGlobal(Access& access);
  /// Also traces its cache lines. A scalar load has a cache of its own, and mostly reads the arguments, whose
  /// lines follow from where the host's heap has put them.
  void admitVectorGlobal(Access& access);
  void admitLds(Access& access, Lds::Route route = Lds::Route::FromRegisters);
  void admitScratch(Access& access);

  /// Continues at a code address, as s_getpc_b64 gives them.
  void jumpTo(uint64_t address);
  uint64_t nextAddress() const;
  /// Lets other waves and workgroups run, as this one may be waiting for them.
  void yield();
  /// Reports a fault of the executing instruction. It returns only if the caller asked to go on after faults.
  void report(const std::string& fault) const;
  /// The same, for a fault after which nothing can go on.
  [[noreturn]] void abort(const std::string& fault) const;
};

} // namespace samebits::emulator
