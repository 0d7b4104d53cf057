// A vector instruction's arithmetic is written once, as a lambda on one lane's values. The lambda's signature
// says how the operands are read, and it is compiled into a loop over the lanes.
#pragma once

#include "emulator/execute/lanes.h"

#include <cmath>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>

namespace samebits::emulator {

/// An f16 operand is widened to f32 before the loop sees it, and an f16 result is rounded from f32 after it.
/// Likewise, 16-bit integers are extended and truncated, and a bit of a lane mask is the lowest of a word.
enum class LaneType : uint8_t { None, B32, F32, U16, I16, F16, U64, I64, F64, Mask };

struct Half {
  float value;
};
/// A result that also sets the lane's bit in a scalar destination.
template <typename T> struct Flagged {
  T value;
  bool flag;
};

inline constexpr int maxLaneSources = 4;
/// A 64-bit value takes two rows. A flag goes to the third row of the result.
using LaneLoop = void (*)(const uint32_t* const* sources, uint32_t* result);
inline constexpr int flagRow = 2;

struct LaneOp {
  std::string_view name;
  LaneLoop portable = nullptr;
  LaneLoop wide = nullptr;
  LaneType result = LaneType::None;
  std::array<LaneType, maxLaneSources> sources{};
};

std::span<const LaneOp> integerLaneOps();
std::span<const LaneOp> floatLaneOps();

namespace detail {

template <typename T> constexpr LaneType laneTypeOf = LaneType::B32;
template <> inline constexpr LaneType laneTypeOf<float> = LaneType::F32;
template <> inline constexpr LaneType laneTypeOf<uint16_t> = LaneType::U16;
template <> inline constexpr LaneType laneTypeOf<int16_t> = LaneType::I16;
template <> inline constexpr LaneType laneTypeOf<Half> = LaneType::F16;
template <> inline constexpr LaneType laneTypeOf<uint64_t> = LaneType::U64;
template <> inline constexpr LaneType laneTypeOf<int64_t> = LaneType::I64;
template <> inline constexpr LaneType laneTypeOf<double> = LaneType::F64;
template <> inline constexpr LaneType laneTypeOf<bool> = LaneType::Mask;
template <typename T> constexpr LaneType laneTypeOf<Flagged<T>> = laneTypeOf<T>;

template <typename T> SAMEBITS_INLINE inline T readLane(const uint32_t* row, int lane) {
  if constexpr (std::is_same_v<T, bool>)
    return row[lane] & 1;
  else if constexpr (sizeof(T) == 8)
    return std::bit_cast<T>(row[lane] | uint64_t{row[waveLanes + lane]} << 32);
  else if constexpr (sizeof(T) == 4)
    return std::bit_cast<T>(row[lane]);
  else
    return static_cast<T>(row[lane]);
}

/// Hosts differ in which NaN an operation gives, so every NaN result becomes the same one.
template <typename T> SAMEBITS_INLINE inline void writeLane(uint32_t* row, int lane, T value) {
  if constexpr (requires { value.flag; }) {
    writeLane(row, lane, value.value);
    row[flagRow * waveLanes + lane] = value.flag;
  } else if constexpr (std::is_same_v<T, Half>) {
    writeLane(row, lane, value.value);
  } else if constexpr (std::is_same_v<T, float>) {
    row[lane] = std::isnan(value) ? 0x7fc00000 : std::bit_cast<uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    writeLane(row, lane, std::isnan(value) ? uint64_t{0x7ff8} << 48 : std::bit_cast<uint64_t>(value));
  } else {
    row[lane] = value;
    if constexpr (sizeof(T) == 8)
      row[waveLanes + lane] = value >> 32;
  }
}

template <typename Function, typename Call, typename Indices> struct Loops;
template <typename Function, typename Result, typename... Arguments, size_t... Index>
struct Loops<Function, Result (*)(Arguments...), std::index_sequence<Index...>> {
  static SAMEBITS_INLINE void portable(const uint32_t* const* sources, uint32_t* result) {
    const uint32_t* const rows[] = {sources[Index]...};
    SAMEBITS_EACH_LANE(lane) writeLane(result, lane, Function()(readLane<Arguments>(rows[Index], lane)...));
  }
  static SAMEBITS_WIDE void wide(const uint32_t* const* sources, uint32_t* result) {
    portable(sources, result);
  }
};

template <typename Function, typename Result, typename... Arguments>
constexpr LaneOp makeLaneOp(std::string_view name, Result (*)(Arguments...)) {
  using Both = Loops<Function, Result (*)(Arguments...), std::index_sequence_for<Arguments...>>;
  return {name, Both::portable, Both::wide, laneTypeOf<Result>, {laneTypeOf<Arguments>...}};
}

} // namespace detail

template <typename Function> constexpr LaneOp laneOp(std::string_view name, Function function) {
  return detail::makeLaneOp<Function>(name, +function);
}

/// One loop serves all the comparisons of a type: `accepted` has a bit for each of <, ==, > and unordered.
template <typename T> constexpr LaneOp compareOp(std::string_view name) {
  return laneOp(name, [](T a, T b, uint32_t accepted) -> bool {
    return accepted & (a < b ? 1 : a == b ? 2 : a > b ? 4 : 8);
  });
}

} // namespace samebits::emulator
