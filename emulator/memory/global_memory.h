#pragma once

#include "emulator/memory/access.h"
#include "emulator/memory/buffer.h"

#include <atomic>
#include <deque>
#include <unordered_map>

namespace samebits::emulator {

/// Who makes an access, and what is known to have happened before it.
struct Accessor {
  uint32_t workgroup = 0;
  uint32_t wave = 0;
  uint32_t phase = 0;      ///< How many barriers and release fences its workgroup has passed.
  uint64_t acquiredAt = 0; ///< The time of its workgroup's last acquire fence.
};

/// The buffers as one launch sees them, with the checks of bounds, unwritten bytes and races.
///
/// Each word of a buffer remembers its last writer and its last reader. That starts with the launch's first
/// write to the buffer, so inputs cost nothing.
class GlobalMemory {
public:
  GlobalMemory(Memory& memory, bool checks);
  void addReadOnly(std::string name, const void* host, size_t bytes);

  /// Returns what is wrong with the access, or nothing.
  std::string admit(Access& access, const Accessor& who);

  /// Null if there is none.
  const Buffer* bufferAt(uint64_t address) {
    const Region* region = regionHolding(address, 1);
    return region ? region->buffer.get() : nullptr;
  }

  /// What the workgroup did up to its current phase is ordered before any later acquire.
  void release(const Accessor& who);
  uint64_t acquire();
  /// Changes whenever some workgroup writes.
  uint64_t writeCount() const { return writes.load(std::memory_order_relaxed); }

private:
  struct Region {
    std::shared_ptr<Buffer> buffer;
    std::once_flag created;
    Pages history;
    std::atomic<bool> hasHistory = false;
  };
  struct Release {
    uint32_t phase;
    uint64_t time;
  };
  struct Visit;

  Region* regionHolding(uint64_t address, uint32_t bytes);
  std::string admitTo(Region& region, const Access& access, LaneMask lanes, const Accessor& who);
  std::string describeOutOfBounds(const Access& access, int lane) const;
  std::string checkRaces(Region& region, const Access& access, LaneMask lanes, const Accessor& who);
  bool races(const Visit& earlier, const Visit& now, const Accessor& who);

  bool checks;
  std::deque<Region> regions;
  std::atomic<uint64_t> writes = 0;
  std::mutex fenceMutex;
  uint64_t fenceTime = 0;
  std::unordered_map<uint32_t, std::vector<Release>> releases; ///< By workgroup.
};

} // namespace samebits::emulator
