#include "passes/tiling/schedule.h"

namespace samebits {

/// With eight waves, two share each SIMD and have 256 registers each. This much of that may hold tiles
/// that stay for a whole sweep; the rest is for scores, operands on their way, and addresses.
static constexpr int residentBudget = 128;

static int registersFor(const Scores& scores, int operandColumns, int accumulatorColumns) {
  return (operandColumns * tile::bytesOf(scores.element) / 4 + accumulatorColumns) /
         scores.plan.target.lanesPerRow;
}

/// The shared memory that one position takes in a tile of each head size.
static int stagedBytes(const Scores& scores) {
  return static_cast<int>(llvm::PowerOf2Ceil(scores.headSize) + llvm::PowerOf2Ceil(scores.valueSize)) *
         tile::bytesOf(scores.element);
}

static Schedule scheduleOf(const Target& target, int waves, int tile) {
  return {waves, waves * target.rowsPerWave, tile, std::min(target.segmentKeys / tile, target.waveSize),
          waves == 8};
}

static int forwardTile(const Scores& scores) {
  return stagedBytes(scores) <= 512 ? 64 : 32;
}

Schedule prefillSchedule(const Scores& scores) {
  const bool isLight = registersFor(scores, scores.headSize, scores.valueSize) <= residentBudget;
  return scheduleOf(scores.plan.target, isLight ? 8 : 4, forwardTile(scores));
}

Schedule decodeSchedule(const Scores& scores) {
  return scheduleOf(scores.plan.target, 4, forwardTile(scores));
}

Schedule queryGradientSchedule(const Scores& scores) {
  const bool isLight =
      registersFor(scores, scores.headSize + scores.valueSize, scores.headSize) <= residentBudget;
  return scheduleOf(scores.plan.target, isLight ? 8 : 4, 32);
}

static int keyGradientRegisters(const Scores& scores) {
  return registersFor(scores, scores.headSize + scores.valueSize, scores.headSize + scores.valueSize);
}

Schedule keyGradientSchedule(const Scores& scores, bool withQuery) {
  return scheduleOf(scores.plan.target, keyGradientRegisters(scores) <= residentBudget && !withQuery ? 8 : 4,
                    32);
}

Schedule plainSchedule(const Target& target) {
  return scheduleOf(target, 4, 32);
}

bool fitsKeyAndValueGradients(const Scores& scores) {
  return keyGradientRegisters(scores) <= 2 * residentBudget;
}

bool fitsAllGradients(const Scores& scores) {
  return !scores.element.isF32() &&
         std::max(scores.headSize, scores.valueSize) <= keyGradientSchedule(scores, true).rows;
}

bool fitsRowTerms(const Scores& scores) {
  return keyGradientSchedule(scores, false).tile * stagedBytes(scores) < scores.plan.target.sharedBytes;
}

} // namespace samebits
