#pragma once

#include <span>

namespace samebits::emulator {

/// How many products CDNA3's matrix core adds to the accumulator in one rounding, for bf16 and f16.
inline constexpr int cdna3GroupSize = 8;

/// accumulator + a . b for one group, rounded as CDNA3 does according to Microsoft's MMA-Sim. `minExponent`
/// is that of the inputs' smallest normal number.
float addGroupAsCdna3(std::span<const float, cdna3GroupSize> a, std::span<const float, cdna3GroupSize> b,
                      float accumulator, int minExponent);

} // namespace samebits::emulator
