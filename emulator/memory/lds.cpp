#include "emulator/memory/lds.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace samebits::emulator {
namespace {

/// Each wave's tag sets three of six bits. None is part of another, so an OR of tags has a bit outside one
/// wave's tag exactly when some other wave is in it.
constexpr std::array<uint8_t, 16> waveTags{0x07, 0x0b, 0x0d, 0x0e, 0x13, 0x15, 0x16, 0x19,
                                           0x1a, 0x1c, 0x23, 0x25, 0x26, 0x29, 0x2a, 0x2c};
constexpr uint8_t waveBits = 0x3f;
constexpr uint8_t inFlight = 0x40; ///< On its way from global memory, so not even its own wave may touch it.
constexpr uint8_t neverWritten = 0x80;

std::string nameWaves(uint8_t tags) {
  const auto* only = std::ranges::find(waveTags, tags & waveBits);
  return only == waveTags.end() ? "another wave" : fmt::format("wave {}", only - waveTags.begin());
}

} // namespace

void Lds::reset(uint32_t bytes, uint32_t waves, uint32_t poison, bool withChecks) {
  size = bytes;
  checks = withChecks;
  anyUpdates = false;
  contents.assign((bytes + 3) / 4, poison);
  if (!checks)
    return;
  readers.assign(bytes, 0);
  writers.assign(bytes, neverWritten);
  updaters.assign(bytes, 0);
  unfinished.assign(2 * waves, {});
}

std::string Lds::dropOutOfBounds(Access& access) const {
  // No address exceeds 32 bits, so the sign bit of the difference shows an overrun.
  uint64_t overrun = 0;
  for (const uint64_t at : access.at)
    overrun |= size - (at + access.bytes);
  std::string fault;
  if (overrun >> 63 == 0)
    return fault;
  forEachLane(access.lanes, [&](int lane) {
    if (access.at[lane] + access.bytes <= size)
      return;
    access.lanes &= ~(LaneMask{1} << lane);
    if (fault.empty())
      fault = fmt::format("out of bounds: lane {} {} {} bytes at offset {} of LDS, which has {} bytes", lane,
                          verbOf(access.kind), access.bytes, access.at[lane], size);
  });
  return fault;
}

/// Tags the bytes of the lanes that are in order, and returns the other lanes.
template <int Bytes> LaneMask Lds::tag(const Access& access, int wave, Route route) {
  using T = Tags<Bytes>;
  const uint64_t mine = T::repeat(waveTags[wave]);
  uint8_t* const read = readers.data();
  uint8_t* const written = writers.data();
  uint8_t* const updated = updaters.data();
  const bool checkUpdates = anyUpdates;
  LaneMask conflicts = 0;
  if (access.kind == AccessKind::Read) {
    forEachLane(access.lanes, [&](int lane) SAMEBITS_INLINE {
      const uint64_t at = access.at[lane];
      if ((T::fold(written + at) | (checkUpdates ? T::fold(updated + at) : 0)) & ~mine) [[unlikely]]
        conflicts |= LaneMask{1} << lane;
      T::update(read + at, ~0ULL, mine);
    });
    return conflicts;
  }
  const bool isWrite = access.kind == AccessKind::Write;
  const uint64_t forbidden = ~mine & ~T::repeat(isWrite ? neverWritten : 0);
  const uint64_t added = mine | T::repeat(route == Route::FromMemory ? inFlight : 0);
  const auto* bytes = reinterpret_cast<const uint8_t*>(contents.data());
  anyUpdates |= !isWrite;
  forEachLane(access.lanes, [&](int lane) SAMEBITS_INLINE {
    const uint64_t at = access.at[lane];
    const uint64_t others =
        T::fold(written + at) | T::fold(read + at) | (checkUpdates && isWrite ? T::fold(updated + at) : 0);
    // Storing what is already there races with nothing: waves that hold copies of a value do it.
    if ((others & forbidden) && !(isWrite && std::memcmp(bytes + at, &(*access.data)[lane], Bytes) == 0))
      conflicts |= LaneMask{1} << lane;
    else
      T::update((isWrite ? written : updated) + at, ~T::repeat(neverWritten), added);
  });
  return conflicts;
}

std::string Lds::describeConflict(const Access& access, int lane, int wave) const {
  const auto others = static_cast<uint8_t>(~waveTags[wave] & waveBits);
  for (uint64_t at = access.at[lane]; at < access.at[lane] + access.bytes; ++at) {
    const std::string what = fmt::format("lane {} {} LDS offset {}", lane, verbOf(access.kind), at);
    if (writers[at] & inFlight)
      return fmt::format("LDS race: {} before {} has waited for its load to there (s_waitcnt vmcnt)", what,
                         nameWaves(writers[at]));
    if (writers[at] & others)
      return fmt::format("LDS race: {}, which {} wrote, with no wait and barrier between", what,
                         nameWaves(writers[at]));
    if (access.kind != AccessKind::Read && (readers[at] & others))
      return fmt::format("LDS race: {}, which {} read, with no barrier between", what,
                         nameWaves(readers[at]));
    if (access.kind != AccessKind::Atomic && (updaters[at] & others))
      return fmt::format("LDS race: {}, which {} updated, with no barrier between", what,
                         nameWaves(updaters[at]));
    if (access.kind != AccessKind::Write && (writers[at] & neverWritten))
      return fmt::format("unwritten memory: {}, which nothing has written", what);
  }
  return fmt::format("LDS race: lane {} {} LDS offset {}", lane, verbOf(access.kind), access.at[lane]);
}

std::string Lds::admit(Access& access, int wave, Route route, uint64_t ticket) {
  std::string fault = dropOutOfBounds(access);
  if (checks) {
    LaneMask conflicts = 0;
    withLaneBytes(access.bytes, [&](auto bytes) { conflicts = tag<bytes()>(access, wave, route); });
    if (conflicts != 0 && fault.empty())
      fault = describeConflict(access, std::countr_zero(conflicts), wave);
    if (access.kind == AccessKind::Write) {
      UnfinishedWrite& write =
          unfinishedOf(wave, route).emplace_back(UnfinishedWrite{ticket, access.lanes, access.bytes});
      std::ranges::copy(access.at, write.at.begin());
    }
  }
  const auto base = reinterpret_cast<uintptr_t>(contents.data());
  for (uint64_t& at : access.at)
    at += base;
  return fault;
}

void Lds::retag(const UnfinishedWrite& write, uint8_t keep, uint8_t add) {
  uint8_t* const written = writers.data();
  withLaneBytes(write.bytes, [&](auto bytes) {
    using T = Tags<bytes()>;
    forEachLane(write.lanes,
                [&](int lane) { T::update(written + write.at[lane], T::repeat(keep), T::repeat(add)); });
  });
}

void Lds::finishWrites(int wave, Route route, uint64_t ticket) {
  for (auto& writes = unfinishedOf(wave, route); !writes.empty() && writes.front().ticket < ticket;
       writes.pop_front())
    if (route == Route::FromMemory)
      retag(writes.front(), static_cast<uint8_t>(~inFlight), 0);
}

void Lds::passBarrier() {
  if (!checks)
    return;
  std::ranges::fill(readers, 0);
  for (uint8_t& tag : writers)
    tag &= ~waveBits;
  if (std::exchange(anyUpdates, false))
    std::ranges::fill(updaters, 0);
  for (size_t queue = 0; queue < unfinished.size(); ++queue)
    for (const UnfinishedWrite& write : unfinished[queue])
      retag(write, 0xff, waveTags[queue / 2]);
}

} // namespace samebits::emulator
