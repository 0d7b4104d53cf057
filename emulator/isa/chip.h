#pragma once

#include <cstdint>
#include <string_view>

namespace samebits::emulator {

inline constexpr int waveLanes = 64;
inline constexpr int simdsPerComputeUnit = 4;

/// What differs between the chips that the emulator runs.
struct Chip {
  std::string_view target;
  uint32_t computeUnits = 0;
  uint32_t ldsBytes = 0;
  bool cdna4 = false;
};

/// Null for a target that the emulator does not run.
const Chip* findChip(std::string_view target);
/// Such a target is Error(BadInput).
const Chip& chipOf(std::string_view target);

/// How many workgroups fit on one compute unit at once; 0 if not even one does.
uint32_t workgroupsPerComputeUnit(const Chip& chip, uint32_t waves, uint32_t vectorRegisters,
                                  uint32_t ldsBytes);

} // namespace samebits::emulator
