// A vector register is a row of 64 words, and the emulator's hot loops run along such rows.
#pragma once

#include "emulator/isa/chip.h"

#include <array>
#include <bit>
#include <cstdint>

// A helper of a hot loop has to be inlined to be compiled for the caller's instruction set.
#define SAMEBITS_INLINE __attribute__((always_inline))
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name.
#define SAMEBITS_EACH_LANE(lane) _Pragma("omp simd") for (int lane = 0; (lane) < waveLanes; ++(lane))
#ifdef __x86_64__
#define SAMEBITS_WIDE __attribute__((target("avx2,fma,bmi,bmi2,lzcnt,popcnt"), flatten))
#else
#define SAMEBITS_WIDE
#endif

namespace samebits::emulator {

using LaneMask = uint64_t;
inline constexpr LaneMask allLanes = ~LaneMask{0};

template <int Count> struct alignas(64) Rows {
  uint32_t words[Count * waveLanes];
  uint32_t* row(int index) { return words + index * waveLanes; }
};

/// Whether to run the SAMEBITS_WIDE copies of the hot loops, which give the same bits as the portable ones.
/// Setting SAMEBITS_EMULATOR_PORTABLE in the environment turns them off.
bool useWideLoops();

template <typename Body> SAMEBITS_INLINE inline void forEachLane(LaneMask lanes, const Body& body) {
  if (lanes == allLanes) {
#pragma GCC unroll 4
    for (int lane = 0; lane < waveLanes; ++lane)
      body(lane);
    return;
  }
  for (; lanes != 0; lanes &= lanes - 1)
    body(std::countr_zero(lanes));
}

/// Writes all ones to the lanes in the mask, and zero to the others.
SAMEBITS_INLINE inline void expandMask(LaneMask mask, uint32_t* row) {
  for (int half = 0; half < 2; ++half) {
    const auto bits = static_cast<uint32_t>(mask >> (32 * half));
#pragma omp simd
    for (int lane = 0; lane < 32; ++lane)
      row[32 * half + lane] = -((bits >> lane) & 1);
  }
}

/// The lanes whose word is odd.
SAMEBITS_INLINE inline LaneMask compressMask(const uint32_t* row) {
  uint32_t low = 0;
  uint32_t high = 0;
#pragma omp simd reduction(| : low, high)
  for (int lane = 0; lane < 32; ++lane) {
    low |= (row[lane] & 1) << lane;
    high |= (row[32 + lane] & 1) << lane;
  }
  return LaneMask{high} << 32 | low;
}

/// Copies the chosen bits of the chosen lanes.
SAMEBITS_INLINE inline void mergeRow(uint32_t* to, const uint32_t* from, LaneMask lanes,
                                     uint32_t bits = ~0U) {
  if (lanes == allLanes) {
    SAMEBITS_EACH_LANE(lane) to[lane] ^= (to[lane] ^ from[lane]) & bits;
    return;
  }
  Rows<1> chosen;
  expandMask(lanes, chosen.words);
  SAMEBITS_EACH_LANE(lane) to[lane] ^= (to[lane] ^ from[lane]) & bits & chosen.words[lane];
}

} // namespace samebits::emulator
