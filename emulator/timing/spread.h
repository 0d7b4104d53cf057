// From a few workgroups to all of them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace samebits::emulator {

/// Up to `count` workgroup numbers, well spread, in pairs n and total - 1 - n. However a kernel splits its
/// number into tile, head and batch, a pair is opposite in each, so work that grows linearly with one of them
/// (as under a causal mask) averages out exactly.
std::vector<uint32_t> chooseSamples(uint32_t total, uint32_t count);

/// The cycles until the last of `total` workgroups ends. They are dealt to the dies in turn, and each takes
/// the first of its die's `slotsPerDie` places to come free.
double spreadOverChip(std::span<const uint32_t> numbers, std::span<const double> cycles, uint32_t total,
                      uint32_t slotsPerDie);

} // namespace samebits::emulator
