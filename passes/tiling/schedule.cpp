#include "passes/tiling/schedule.h"

#include "passes/tiling/scores.h"

namespace samebits::passes {

/// With eight waves, two share each SIMD and have 256 registers each. This much of that may hold tiles
/// that stay for a whole sweep; the rest is for scores, operands on their way, and addresses.
static constexpr int residentBudget = 128;

static int registersFor(const Scores& scores, int operandColumns, int accumulatorColumns) {
  const Target& target = scores.plan.target;
  return (operandColumns * tile::bytesOf(scores.element) / 4 + accumulatorColumns) * target.rowsPerWave /
         target.waveSize;
}

static int stagedBytes(const Scores& scores) {
  return stagedBytes(scores.element, scores.headSize, scores.valueSize);
}

static Schedule scheduleOf(const Target& target, int waves, int tile, int segment) {
  return {waves, waves * target.rowsPerWave, tile, segment / tile, waves == 8};
}

/// Asynchronous products can leave the operands that stay for a sweep in shared memory, so two groups always
/// fit, and they are faster the wider a tile is.
static bool isAsynchronous(const Scores& scores) {
  return scores.plan.target.multipliesAsynchronously && !scores.element.isF32();
}

static int wavesFor(const Scores& scores, int registers) {
  if (scores.mask.keyLists) // One query has few rows.
    return 4;
  return !scores.isWide() && (isAsynchronous(scores) || registers <= residentBudget) ? 8 : 4;
}

static int backwardTile(const Scores& scores) {
  return isAsynchronous(scores) && stagedBytes(scores) <= 512 ? 64 : 32;
}

Schedule prefillSchedule(const Scores& scores) {
  const int registers = registersFor(scores, scores.headSize, scores.valueSize);
  Schedule schedule = scheduleOf(scores.plan.target, wavesFor(scores, registers), scores.numerics.keyTile,
                                 scores.numerics.keySegment);
  schedule.mayPersist = isAsynchronous(scores) && !scores.isWide();
  return schedule;
}

Schedule decodeSchedule(const Scores& scores) {
  constexpr int waves = 4;
  const Target& target = scores.plan.target;
  if (const int keys = waves * columnStep; target.wavesPerProduct == 1 && !scores.element.isF32() &&
                                           !scores.isWide() &&
                                           keys * stagedBytes(scores) <= target.sharedBytes) {
    Schedule schedule = scheduleOf(target, waves, keys, scores.numerics.keySegment);
    schedule.splitsKeys = true;
    schedule.paired = stagedBytes(scores) <= 512;
    return schedule;
  }
  Schedule schedule = scheduleOf(target, waves, scores.numerics.keyTile, scores.numerics.keySegment);
  schedule.paired = !target.copiesAsynchronously && prefillSchedule(scores).staggered &&
                    schedule.tile * stagedBytes(scores) * 2 <= target.sharedBytes;
  return schedule;
}

Schedule queryGradientSchedule(const Scores& scores) {
  const int registers = registersFor(scores, scores.headSize + scores.valueSize, scores.headSize);
  // dQ is one chain of products, so its segments move no term.
  const int tile = isAsynchronous(scores) && stagedBytes(scores) <= 256 ? 128 : backwardTile(scores);
  Schedule schedule =
      scheduleOf(scores.plan.target, wavesFor(scores, registers), tile, scores.numerics.querySegment);
  schedule.mayPersist = isAsynchronous(scores);
  return schedule;
}

static int keyGradientRegisters(const Scores& scores) {
  return registersFor(scores, scores.headSize + scores.valueSize, scores.headSize + scores.valueSize);
}

Schedule keyGradientSchedule(const Scores& scores) {
  const Target& target = scores.plan.target;
  const int waves = wavesFor(scores, keyGradientRegisters(scores));
  // A wave alone on its SIMD pays for every scalar instruction and barrier, so its steps should be long.
  const bool hasRoom =
      waves == 4 && target.transposesOnRead && !scores.element.isF32() && stagedBytes(scores) <= 512;
  return scheduleOf(target, waves, hasRoom ? 64 : backwardTile(scores), scores.numerics.querySegment);
}

Schedule tableGradientSchedule(const Scores& scores) {
  const int waves = isAsynchronous(scores) && stagedBytes(scores) <= 512 ? 8 : 4;
  Schedule schedule = scheduleOf(scores.plan.target, waves, backwardTile(scores), 32 * backwardTile(scores));
  schedule.staggered = false;
  schedule.mayPersist = isAsynchronous(scores);
  return schedule;
}

Schedule secondPassSchedule(const Target& target, Schedule usual) {
  return scheduleOf(target, 4, usual.tile, usual.sweepLength());
}

Schedule plainSchedule(const Target& target) {
  return scheduleOf(target, std::max(2 * target.wavesPerProduct, 4), 32, 32 * 32);
}

bool fitsKeyAndValueGradients(const Scores& scores) {
  const Target& target = scores.plan.target;
  if (scores.isWide())
    return false;
  if (isAsynchronous(scores))
    return registersFor(scores, 0, scores.headSize + scores.valueSize + 2 * backwardTile(scores)) <=
           target.groups.tileRegisters;
  // Where no read transposes, each 16-bit tile is staged a second time, by columns.
  const bool stagesTwice = !target.transposesOnRead && !scores.element.isF32();
  if (stagesTwice && 2 * backwardTile(scores) * stagedBytes(scores) >= target.sharedBytes)
    return false;
  return keyGradientRegisters(scores) <= (target.hasAccumulatorRegisters ? 2 : 1) * residentBudget;
}

bool fitsTableGradient(const Scores& scores) {
  return !scores.isWide() && stagedBytes(scores) <= 1024;
}

bool fitsRowTerms(const Scores& scores) {
  return keyGradientSchedule(scores).tile * stagedBytes(scores) < scores.plan.target.sharedBytes;
}

} // namespace samebits::passes
