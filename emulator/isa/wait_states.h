// CDNA3 and CDNA4 do not interlock some dependent instructions: the code must keep them apart.
#pragma once

#include "emulator/isa/chip.h"
#include "emulator/isa/object_file.h"

namespace samebits::emulator {

/// What a branch adds by being taken. LLVM's loops and AMD's hand-written kernels both count on this much.
inline constexpr int jumpWaitStates = 1;

/// Two instructions that some path brings too close together.
struct Hazard {
  uint32_t first = 0; ///< Indices into the code.
  uint32_t second = 0;
  int needed = 0; ///< Wait states.
  int found = 0;
  std::string_view rule;
  std::string_view source;
};

/// The shortest path of each hazardous pair.
std::vector<Hazard> findHazards(const ObjectFile& object, const Chip& chip,
                                int statesPerJump = jumpWaitStates);

/// Says what is wrong with the second instruction.
std::string explain(const Hazard& hazard, const ObjectFile& object);

/// How many four-cycle passes an MFMA keeps the matrix unit for; 0 for a kind whose cost is not known here.
int matrixPasses(const Instruction& mfma);

} // namespace samebits::emulator
