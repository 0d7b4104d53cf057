#include "emulator/memory/global_memory.h"

#include <fmt/core.h>

#include <algorithm>

namespace samebits::emulator {
namespace {

std::string describe(const Access& access, int lane, const Buffer& buffer) {
  return fmt::format("lane {} {} {} bytes at offset {} of buffer '{}'", lane, verbOf(access.kind),
                     access.bytes, static_cast<int64_t>(access.at[lane] - buffer.address), buffer.name);
}

std::string checkWritten(const Buffer& buffer, const Access& access, LaneMask lanes) {
  uint8_t* const written = buffer.written.data();
  LaneMask unwritten = 0;
  withLaneBytes(access.bytes, [&](auto bytes) {
    forEachLane(lanes, [&](int lane) {
      uint8_t* const tags = written + (access.at[lane] - buffer.address);
      if (access.kind != AccessKind::Write && !Tags<bytes()>::allSet(tags))
        unwritten |= LaneMask{1} << lane;
      if (access.kind != AccessKind::Read)
        std::memset(tags, 0xff, bytes());
    });
  });
  if (unwritten == 0)
    return "";
  return fmt::format("unwritten memory: {}, which nothing has written",
                     describe(access, std::countr_zero(unwritten), buffer));
}

} // namespace

/// One access to one word.
struct GlobalMemory::Visit {
  uint64_t bytes : 4; ///< One bit for each; none in a word that has had no visit.
  uint64_t atomic : 1;
  uint64_t wave : 4;
  uint64_t phase : 23;
  uint64_t workgroup : 32;
};

GlobalMemory::GlobalMemory(Memory& memory, bool checks) : checks(checks) {
  const std::scoped_lock lock(memory.state().mutex);
  // Where mappings overlap, the first that fits is taken, so those that allow more come first.
  for (const auto& buffer : memory.state().buffers)
    (buffer->writable ? regions.emplace_front() : regions.emplace_back()).buffer = buffer;
}

void GlobalMemory::addReadOnly(std::string name, const void* host, size_t bytes) {
  regions.emplace_back().buffer =
      std::make_shared<Buffer>(Buffer{.name = std::move(name),
                                      .address = reinterpret_cast<uintptr_t>(host),
                                      .bytes = bytes,
                                      .writable = false});
}

GlobalMemory::Region* GlobalMemory::regionHolding(uint64_t address, uint32_t bytes) {
  for (Region& region : regions)
    if (region.buffer->holds(address, bytes))
      return &region;
  return nullptr;
}

std::string GlobalMemory::describeOutOfBounds(const Access& access, int lane) const {
  const uint64_t at = access.at[lane];
  const Buffer& nearest =
      *std::ranges::min_element(regions, {}, [&](const Region& region) {
         const Buffer& buffer = *region.buffer;
         return at < buffer.address ? buffer.address - at : at - std::min(at, buffer.address + buffer.bytes);
       })->buffer;
  return fmt::format("out of bounds: {}, which has {} bytes and is the nearest to address {:#x}",
                     describe(access, lane, nearest), nearest.bytes, at);
}

std::string GlobalMemory::admit(Access& access, const Accessor& who) {
  std::string fault;
  for (LaneMask left = access.lanes; left != 0;) {
    const int first = std::countr_zero(left);
    Region* region = regionHolding(access.at[first], access.bytes);
    LaneMask lanes = LaneMask{1} << first;
    std::string found;
    if (region) {
      const uint64_t base = region->buffer->address;
      const uint64_t last = region->buffer->bytes - access.bytes;
      lanes = left;
      forEachLane(left, [&](int lane) {
        if (access.at[lane] - base > last) [[unlikely]]
          lanes &= ~(LaneMask{1} << lane);
      });
    }
    if (region && (access.kind == AccessKind::Read || region->buffer->writable)) {
      found = admitTo(*region, access, lanes, who);
    } else {
      found = region ? fmt::format("{}, which is read-only", describe(access, first, *region->buffer))
                     : describeOutOfBounds(access, first);
      access.lanes &= ~lanes;
    }
    if (fault.empty())
      fault = std::move(found);
    left &= ~lanes;
  }
  return fault;
}

std::string GlobalMemory::admitTo(Region& region, const Access& access, LaneMask lanes, const Accessor& who) {
  const Buffer& buffer = *region.buffer;
  const bool isRead = access.kind == AccessKind::Read;
  if (access.kind == AccessKind::Write)
    writes.fetch_add(1, std::memory_order_relaxed);
  // Writes are recorded even without checks, for the sake of a later launch that has them.
  std::string unwritten =
      buffer.written.data() && (checks || !isRead) ? checkWritten(buffer, access, lanes) : "";
  if (!checks)
    return "";
  if (!isRead)
    std::call_once(region.created, [&] {
      region.history = Pages(2 * (buffer.bytes / 4 + 2) * sizeof(Visit));
      region.hasHistory = true;
    });
  std::string race = region.hasHistory ? checkRaces(region, access, lanes, who) : "";
  return race.empty() ? unwritten : race;
}

bool GlobalMemory::races(const Visit& earlier, const Visit& now, const Accessor& who) {
  if ((earlier.bytes & now.bytes) == 0 || (earlier.atomic && now.atomic))
    return false;
  if (earlier.workgroup == now.workgroup)
    return earlier.wave != now.wave && earlier.phase == now.phase;
  const std::scoped_lock lock(fenceMutex);
  return std::ranges::none_of(releases[earlier.workgroup], [&](const Release& release) {
    return release.phase >= earlier.phase && release.time < who.acquiredAt;
  });
}

std::string GlobalMemory::checkRaces(Region& region, const Access& access, LaneMask lanes,
                                     const Accessor& who) {
  const Buffer& buffer = *region.buffer;
  // Other host threads visit the same words, so each record is read and written whole.
  auto* const lastWrites = region.history.data<uint64_t>();
  auto* const lastReads = lastWrites + buffer.bytes / 4 + 2;
  const auto load = [](uint64_t& record) {
    return std::bit_cast<Visit>(std::atomic_ref(record).load(std::memory_order_relaxed));
  };
  const bool isRead = access.kind == AccessKind::Read;
  Visit now{0, access.coherent || access.kind == AccessKind::Atomic, who.wave, who.phase, who.workgroup};
  std::string fault;
  forEachLane(lanes, [&](int lane) {
    const uint64_t offset = access.at[lane] - buffer.address;
    const auto report = [&](const Visit& earlier, std::string_view verb) {
      // Storing what is already there races with nothing.
      if (fault.empty() &&
          !(access.data && std::memcmp(access.host(lane), &(*access.data)[lane], access.bytes) == 0))
        fault = fmt::format(
            "global race: {}, which wave {} of workgroup number {} {}, with nothing to order them",
            describe(access, lane, buffer), +earlier.wave, +earlier.workgroup, verb);
    };
    uint64_t word = offset / 4;
    for (uint32_t bytes = ((1U << access.bytes) - 1) << (offset % 4); bytes != 0; bytes >>= 4, ++word) {
      now.bytes = bytes;
      if (const Visit write = load(lastWrites[word]); races(write, now, who))
        report(write, "wrote");
      if (const Visit read = load(lastReads[word]); !isRead && races(read, now, who))
        report(read, "read");
      uint64_t& record = (isRead ? lastReads : lastWrites)[word];
      Visit last = load(record);
      const uint32_t lastBytes = last.bytes;
      last.bytes = now.bytes;
      if (std::bit_cast<uint64_t>(last) == std::bit_cast<uint64_t>(now))
        now.bytes |= lastBytes;
      std::atomic_ref(record).store(std::bit_cast<uint64_t>(now), std::memory_order_relaxed);
    }
  });
  return fault;
}

void GlobalMemory::release(const Accessor& who) {
  const std::scoped_lock lock(fenceMutex);
  releases[who.workgroup].push_back({who.phase, ++fenceTime});
}

uint64_t GlobalMemory::acquire() {
  const std::scoped_lock lock(fenceMutex);
  return ++fenceTime;
}

} // namespace samebits::emulator
