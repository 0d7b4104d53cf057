#pragma once

#include "emulator/memory/access.h"

#include <deque>
#include <string>
#include <vector>

namespace samebits::emulator {

/// A workgroup's local data share, with its race check.
///
/// Each byte is tagged with the waves that have read, written or atomically updated it since the last
/// barrier. A barrier orders only the writes that their wave has waited for; the rest stay tagged across it.
class Lds {
public:
  /// A write that its wave has not waited for.
  struct UnfinishedWrite {
    uint64_t ticket = 0; ///< Its place in the wave's queue.
    LaneMask lanes = 0;
    uint32_t bytes = 0;
    std::array<uint32_t, waveLanes> at{};
  };
  enum class Route : uint8_t { FromRegisters, FromMemory };

  /// Fills it with poison for a new workgroup.
  void reset(uint32_t bytes, uint32_t waves, uint32_t poison, bool checks);

  /// Returns what is wrong with the access, or nothing.
  std::string admit(Access& access, int wave, Route route, uint64_t ticket);
  /// The wave's writes by this route with a lower ticket have arrived.
  void finishWrites(int wave, Route route, uint64_t ticket);
  void passBarrier();

private:
  std::string dropOutOfBounds(Access& access) const;
  template <int Bytes> LaneMask tag(const Access& access, int wave, Route route);
  std::string describeConflict(const Access& access, int lane, int wave) const;
  void retag(const UnfinishedWrite& write, uint8_t keep, uint8_t add);
  std::deque<UnfinishedWrite>& unfinishedOf(int wave, Route route) {
    return unfinished[2 * wave + static_cast<int>(route)];
  }

  uint32_t size = 0;
  bool checks = false;
  bool anyUpdates = false;
  std::vector<uint32_t> contents;
  std::vector<uint8_t> readers;
  std::vector<uint8_t> writers;
  std::vector<uint8_t> updaters;
  std::vector<std::deque<UnfinishedWrite>> unfinished;
};

} // namespace samebits::emulator
