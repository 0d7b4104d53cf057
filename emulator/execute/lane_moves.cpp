// Instructions that move words between lanes, or between a lane and a scalar.
#include "emulator/execute/operation.h"

#include <algorithm>

namespace samebits::emulator {
namespace {

/// The swaps exchange the first register's lanes that have the bit `distance` set with the second register's
/// lanes that have it clear. A distance of 0 exchanges whole registers.
Operation bindSwap(const Instruction& in, int distance) {
  return [distance, first = vectorRegister(in.operands.at(0)),
          second = vectorRegister(in.operands.at(1))](Wave& wave) {
    Rows<2> swapped;
    for (int lane = 0; lane < waveLanes; ++lane) {
      const bool isUpper = lane & distance;
      swapped.row(0)[lane] =
          isUpper || !distance ? wave.vector(second)[lane ^ distance] : wave.vector(first)[lane];
      swapped.row(1)[lane] = isUpper ? wave.vector(second)[lane] : wave.vector(first)[lane ^ distance];
    }
    mergeRow(wave.vector(first), swapped.row(0), wave.exec());
    mergeRow(wave.vector(second), swapped.row(1), wave.exec());
  };
}

int swizzleSourceOf(uint16_t pattern, int lane) {
  if (pattern & 0x8000) {
    require(pattern < 0xc000);
    return (lane & ~3) + (pattern >> (lane & 3) * 2 & 3);
  }
  return (lane & 32) | ((((lane & pattern) | pattern >> 5) ^ pattern >> 10) & 31);
}

/// ds_swizzle, ds_bpermute and ds_permute use the LDS's crossbar but not its memory.
Operation bindCrossbar(const Instruction& in) {
  const bool isSwizzle = in.is("ds_swizzle");
  std::array<uint8_t, waveLanes> swizzled{};
  for (int lane = 0; isSwizzle && lane < waveLanes; ++lane)
    swizzled[lane] = swizzleSourceOf(in.immediate(), lane);
  return [=, pushes = in.is("ds_permute"), offset = in.immediate(), to = vectorRegister(in.operands.at(0)),
          address = vectorRegister(in.source(0)), data = vectorRegister(in.operands.back())](Wave& wave) {
    const LaneMask exec = wave.exec();
    Rows<1> moved{};
    forEachLane(exec, [&](int lane) {
      const uint32_t other =
          isSwizzle ? swizzled[lane] : (wave.vector(address)[lane] + offset) / 4 % waveLanes;
      if (pushes)
        moved.words[other] = wave.vector(data)[lane];
      else if (exec >> other & 1)
        moved.words[lane] = wave.vector(data)[other];
    });
    mergeRow(wave.vector(to), moved.words, exec);
  };
}

} // namespace

Operation bindLaneMove(const Instruction& in) {
  if (in.is("v_readlane") || in.is("v_readfirstlane"))
    return [to = scalarRegister(in.operands.at(0)), from = vectorRegister(in.source(0)),
            isFirst = in.sources() == 1,
            lane = in.sources() == 1 ? ScalarSource() : ScalarSource(in.source(1))](Wave& wave) {
      wave.scalars[to] =
          wave.vector(from)[(isFirst ? std::countr_zero(wave.exec()) : lane(wave)) % waveLanes];
    };
  if (in.is("v_writelane"))
    return [to = vectorRegister(in.operands.at(0)), value = ScalarSource(in.source(0)),
            lane = ScalarSource(in.source(1))](Wave& wave) {
      wave.vector(to)[lane(wave) % waveLanes] = value(wave);
    };
  if (in.isAny({"v_swap_b32", "v_permlane16_swap", "v_permlane32_swap"}))
    return bindSwap(in, in.is("v_swap") ? 0 : in.is("v_permlane16") ? 16 : 32);
  if (in.isAny({"ds_swizzle", "ds_bpermute", "ds_permute"}))
    return bindCrossbar(in);
  return nullptr;
}

} // namespace samebits::emulator
