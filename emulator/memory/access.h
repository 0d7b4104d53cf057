#pragma once

#include "emulator/execute/lanes.h"

#include <cstring>
#include <string_view>
#include <type_traits>

namespace samebits::emulator {

enum class AccessKind : uint8_t { Read, Write, Atomic };

inline std::string_view verbOf(AccessKind kind) {
  return kind == AccessKind::Read ? "reads" : kind == AccessKind::Write ? "writes" : "updates";
}

inline constexpr int maxLaneBytes = 16;
/// Each lane's bytes of a store, side by side.
using LaneData = std::array<std::array<uint8_t, maxLaneBytes>, waveLanes>;

/// What the lanes of one instruction touch. A memory admits it: that checks it, drops the lanes that fault,
/// and leaves host addresses in `at`.
struct Access {
  alignas(64) std::array<uint64_t, waveLanes> at;
  LaneMask lanes;
  uint32_t bytes;
  AccessKind kind;
  bool coherent;        ///< Scoped to the device, as relaxed atomic loads and stores are.
  const LaneData* data; ///< What a write stores.

  Access(AccessKind kind, uint32_t bytes, LaneMask lanes)
      : lanes(lanes), bytes(bytes), kind(kind), coherent(false), data(nullptr) {}

  uint8_t* host(int lane) const { return std::bit_cast<uint8_t*>(at[lane]); }
};

/// Calls `body` with an access's size as a constant, so that its copies become single moves.
template <typename Body> SAMEBITS_INLINE inline void withLaneBytes(uint32_t bytes, const Body& body) {
  switch (bytes) {
  case 1: return body(std::integral_constant<int, 1>());
  case 2: return body(std::integral_constant<int, 2>());
  case 4: return body(std::integral_constant<int, 4>());
  case 8: return body(std::integral_constant<int, 8>());
  case 12: return body(std::integral_constant<int, 12>());
  default: return body(std::integral_constant<int, maxLaneBytes>());
  }
}

/// The one-byte tags of `Bytes` neighbouring bytes of memory, handled all at once.
template <int Bytes> struct Tags {
  static SAMEBITS_INLINE uint64_t repeat(uint8_t tag) {
    return (tag * 0x0101010101010101ULL) >> (Bytes < 8 ? 64 - 8 * Bytes : 0);
  }
  /// The OR of the tags' eight-byte pieces.
  static SAMEBITS_INLINE uint64_t fold(const uint8_t* tags) {
    uint64_t pieces[2] = {};
    std::memcpy(pieces, tags, Bytes);
    return pieces[0] | pieces[1];
  }
  static SAMEBITS_INLINE bool allSet(const uint8_t* tags) {
    uint64_t pieces[2] = {~0ULL, ~0ULL};
    std::memcpy(pieces, tags, Bytes);
    return (pieces[0] & pieces[1]) == ~0ULL;
  }
  /// tag = (tag & keep) | add, where both are repeated.
  static SAMEBITS_INLINE void update(uint8_t* tags, uint64_t keep, uint64_t add) {
    uint64_t pieces[2] = {};
    std::memcpy(pieces, tags, Bytes);
    pieces[0] = (pieces[0] & keep) | add;
    pieces[1] = (pieces[1] & keep) | add;
    std::memcpy(tags, pieces, Bytes);
  }
};

} // namespace samebits::emulator
