#include "emulator/memory/lds_banks.h"

#include <algorithm>
#include <span>

namespace samebits::emulator {
namespace {

constexpr LaneMask lanesFrom(int first, int count) {
  return (allLanes >> (waveLanes - count)) << first;
}

struct Phases {
  uint32_t banks = 32;
  uint32_t count = 0;
  std::array<LaneMask, 8> lanes{};
};

constexpr Phases consecutive(uint32_t banks, int lanesEach) {
  Phases phases{banks};
  for (int first = 0; first < waveLanes; first += lanesEach)
    phases.lanes[phases.count++] = lanesFrom(first, lanesEach);
  return phases;
}

/// The upper 32 lanes repeat the pattern of the lower ones.
constexpr Phases mirrored(uint32_t banks, std::initializer_list<LaneMask> lower) {
  Phases phases{banks};
  for (const int shift : {0, 32})
    for (const LaneMask lanes : lower)
      phases.lanes[phases.count++] = lanes << shift;
  return phases;
}

/// Measured by HipKittens and in AMD's kernel optimisation guide. Where neither gives a write's phases, they
/// are taken to be gfx942's.
const Phases& phasesOf(const Access& access, const Chip& chip) {
  static constexpr std::array writes{consecutive(32, 32), consecutive(32, 16), consecutive(32, 8)};
  static constexpr std::array cdna3Reads{
      consecutive(32, 32), consecutive(32, 16),
      mirrored(32, {lanesFrom(0, 4) | lanesFrom(20, 4), lanesFrom(4, 4) | lanesFrom(16, 4),
                    lanesFrom(8, 4) | lanesFrom(28, 4), lanesFrom(12, 4) | lanesFrom(24, 4)})};
  static constexpr std::array cdna4Reads{
      consecutive(64, 64), consecutive(64, 32),
      mirrored(64, {lanesFrom(0, 4) | lanesFrom(12, 4) | lanesFrom(20, 8),
                    lanesFrom(4, 8) | lanesFrom(16, 4) | lanesFrom(28, 4)})};
  const auto& byWidth = access.kind != AccessKind::Read ? writes : chip.cdna4 ? cdna4Reads : cdna3Reads;
  return byWidth[(access.bytes > 4) + (access.bytes > 8)];
}

/// The most distinct words that any one bank has to give.
uint32_t deepestBank(const Access& access, LaneMask lanes, uint32_t banks, uint32_t words) {
  std::array<uint32_t, waveLanes> distinct;
  std::array<uint8_t, 64> depth{};
  size_t count = 0;
  forEachLane(lanes, [&](int lane) {
    const uint32_t word = access.at[lane] / 4;
    if (std::find(distinct.begin(), distinct.begin() + count, word) != distinct.begin() + count)
      return;
    distinct[count++] = word;
    for (uint32_t i = 0; i < words; ++i)
      ++depth[(word + i) & (banks - 1)];
  });
  return std::ranges::max(depth);
}

} // namespace

LdsCost ldsCostOf(const Access& access, const Chip& chip) {
  const Phases& phases = phasesOf(access, chip);
  const uint32_t words = (access.bytes + 3) / 4;
  // With 32 banks the pattern is doubled, so that one rotation of 64 bits serves both sizes.
  const uint64_t firstBanks = lanesFrom(0, static_cast<int>(words)) * (phases.banks == 32 ? 0x100000001 : 1);
  LdsCost cost{.phases = phases.count};
  for (const LaneMask phase : std::span(phases.lanes).first(phases.count)) {
    uint64_t used = 0;
    uint64_t shared = 0;
    forEachLane(phase & access.lanes, [&](int lane) {
      const uint64_t banks = std::rotl(firstBanks, static_cast<int>(access.at[lane] / 4 % 64));
      shared |= used & banks;
      used |= banks;
    });
    if (shared != 0)
      cost.conflicts += deepestBank(access, phase & access.lanes, phases.banks, words) - 1;
  }
  return cost;
}

} // namespace samebits::emulator
