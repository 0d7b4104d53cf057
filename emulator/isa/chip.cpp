#include "emulator/isa/chip.h"

#include "support/error.h"

#include <algorithm>
#include <array>

namespace samebits::emulator {

const Chip* findChip(std::string_view target) {
  static constexpr std::array chips{
      Chip{.target = "gfx942", .computeUnits = 304, .ldsBytes = 64 << 10, .cdna4 = false},
      Chip{.target = "gfx950", .computeUnits = 256, .ldsBytes = 160 << 10, .cdna4 = true},
  };
  const auto* found = std::ranges::find(chips, target, &Chip::target);
  return found == chips.end() ? nullptr : found;
}

const Chip& chipOf(std::string_view target) {
  const Chip* chip = findChip(target);
  if (!chip)
    fail(ErrorKind::BadInput, "the emulator runs gfx942 and gfx950, not {}", target);
  return *chip;
}

uint32_t workgroupsPerComputeUnit(const Chip& chip, uint32_t waves, uint32_t vectorRegisters,
                                  uint32_t ldsBytes) {
  const uint32_t allocated = std::max(8U, (vectorRegisters + 7) / 8 * 8);
  const uint32_t wavesPerSimd = std::min(8U, 512 / allocated);
  return std::min(wavesPerSimd * simdsPerComputeUnit / waves, chip.ldsBytes / std::max(1U, ldsBytes));
}

} // namespace samebits::emulator
