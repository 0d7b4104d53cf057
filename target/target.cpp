#include "target/target.h"

#include <algorithm>

namespace samebits {
namespace {

/// Products are computed transposed, so that a lane holds one row and the softmax stays within lanes.
/// The shared operand's rows are read with bits 2 and 3 exchanged: a lane then holds eight columns in a row,
/// and a result is the next product's operand as it stands.
Target cdna() {
  Target target;
  target.laneBases = {{1, 0}, {2, 0}, {4, 0}, {8, 0}, {16, 0}, {0, 8}};
  target.elementBases = {{0, 1}, {0, 2}, {0, 4}, {0, 16}};
  target.operandLaneBases = {{1, 0}, {2, 0}, {8, 0}, {4, 0}, {16, 0}, {0, 8}};
  target.hasAccumulatorRegisters = true;
  target.zeroAbsorbsNan = true;
  target.miscountsSignBits = true;
  target.f32 = {"mfma_32x32x2_f32", 2};
  target.banks.write4 = {1, 2, 4, 8, 16};
  target.banks.write8 = {1, 2, 4, 8};
  target.banks.write16 = {1, 2, 4};
  target.preludes = {"common", "cdna"};
  return target;
}

Target gfx942() {
  Target target = cdna();
  target.name = "gfx942";
  target.computeUnits = 304;
  target.sharedBytes = 64 << 10;
  target.widensFnuz = true;
  target.bf16 = {"mfma_32x32x8_bf16", 8};
  target.f16 = {"mfma_32x32x8_f16", 8};
  target.banks.read4 = {1, 2, 4, 8, 16};
  target.banks.read8 = {1, 2, 4, 8};
  target.banks.read16 = {1, 2, 20};
  target.issue = {
      .gapTicks = 6, .staggeredTicks = 2, .transcendentalTicks = 4, .waitStates = 11, .f32WaitStates = 18};
  target.preludes.emplace_back("gfx942");
  return target;
}

Target gfx950() {
  Target target = cdna();
  target.name = "gfx950";
  target.computeUnits = 256;
  target.sharedBytes = 160 << 10;
  target.transposesOnRead = true;
  target.gainsFromSpeculation = true;
  target.roundsToBf16 = true;
  target.bf16 = {"mfma_32x32x16_bf16", 16};
  target.f16 = {"mfma_32x32x16_f16", 16};
  target.banks.readBanks = 64;
  target.banks.read4 = {1, 2, 4, 8, 16, 32};
  target.banks.read8 = {1, 2, 4, 8, 16};
  target.banks.read16 = {1, 2, 12, 20};
  target.issue = {
      .gapTicks = 5, .staggeredTicks = 1, .transcendentalTicks = 2, .waitStates = 12, .f32WaitStates = 18};
  target.preludes.emplace_back("gfx950");
  return target;
}

/// A lane holds two columns side by side, in two rows. Here too a result is the next product's operand as it
/// stands. Groups multiply the 16-bit types; f32 is left to each wave, which keeps all of its bits.
Target sm90() {
  Target target;
  target.name = "sm_90";
  target.waveSize = 32;
  target.rowsPerWave = 16;
  target.lanesPerRow = 4;
  target.laneBases = {{0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}};
  target.elementBases = {{0, 1}, {8, 0}, {0, 8}, {0, 16}};
  target.operandLaneBases = target.laneBases;
  target.computeUnits = 132;
  target.cachedBytes = 16 << 20; // Each half of the 50 MB holds its own copy of what all read.
  target.sharedBytes = 227 << 10;
  target.widestKeyTile = 128;
  target.wavesPerProduct = 4;
  target.copiesAsynchronously = true;
  target.hasTensorMaps = true;
  target.multipliesAsynchronously = true;
  target.multipliesInFragments = true;
  target.roundsToBf16 = true;
  target.hasTanh = true;
  target.gainsFromSpeculation = true;
  target.prefetches = true;
  target.sizesSharedAtLaunch = true;
  target.startsKernelsEarly = true;
  target.bf16 = {"mma_16x8x16_bf16", 16};
  target.f16 = {"mma_16x8x16_f16", 16};
  target.f32 = {"mma_16x8x8_f32", 8};
  target.groups = {.registers = 512, .producerRegisters = 24, .scalarRegisters = 48};
  target.preludes = {"common", "hopper", "wgmma"};
  return target;
}

} // namespace

const std::vector<Target>& allTargets() {
  static const std::vector<Target> targets{gfx942(), gfx950(), sm90()};
  return targets;
}

const Target* findTarget(std::string_view name) {
  const auto found = std::ranges::find(allTargets(), name, &Target::name);
  return found == allTargets().end() ? nullptr : &*found;
}

} // namespace samebits
