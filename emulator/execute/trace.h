#pragma once

#include <cstdint>
#include <vector>

namespace samebits::emulator {

inline constexpr int cacheLineBytes = 128;

/// What one wave did, for the timing model to replay.
struct Trace {
  struct Event {
    uint32_t instruction = 0; ///< An index into the code.
    uint16_t ldsCycles = 0;
    uint8_t lines = 0; ///< How many of `lines` are this event's.
    uint8_t words = 0; ///< How many words an atomic updates.
  };
  std::vector<Event> events;
  std::vector<uint64_t> lines; ///< The cache lines of global memory that it touched.
};

} // namespace samebits::emulator
