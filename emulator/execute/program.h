#pragma once

#include "emulator/execute/operation.h"
#include "emulator/isa/wait_states.h"

#include <mutex>

namespace samebits::emulator {

/// One instruction, ready to execute and to check.
struct Step {
  Operation execute;
  const Instruction* instruction = nullptr;
  Queue queue = Queue::None;
  bool isWait = false;
  bool isInHazard = false;
  uint8_t waitStates = 1;
  RegisterSet touched;
};

/// All the code of an object, bound to operations.
struct Program {
  explicit Program(const ObjectFile& object);

  std::vector<Step> steps; ///< One more than there are instructions: running off the end faults.
  std::vector<Hazard> hazards;
  int usedVectors = 0;
  int usedAccumulators = 0;
  /// Whether results may depend on the order of workgroups, through atomics or flags.
  bool sharesMemory = false;
};

struct CodeObject::Contents {
  explicit Contents(ObjectFile parsed) : object(std::move(parsed)) {}

  const ObjectFile object;
  /// Bound on first use, since reading metadata does not need it.
  const Program& program() const;

private:
  mutable std::once_flag bound;
  mutable std::optional<Program> lazyProgram;
};

} // namespace samebits::emulator
