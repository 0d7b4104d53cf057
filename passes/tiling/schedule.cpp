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
  Schedule schedule = scheduleOf(scores.plan.target, wavesFor(scores, registers), backwardTile(scores),
                                 scores.numerics.querySegment);
  schedule.mayPersist = isAsynchronous(scores) && stagedBytes(scores) > 256;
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

Schedule secondPassSchedule(const Target& target, Schedule usual) {
  return scheduleOf(target, 4, usual.tile, usual.sweepLength());
}

Schedule plainSchedule(const Target& target) {
  return scheduleOf(target, std::max(2 * target.wavesPerProduct, 4), 32, 32 * 32);
}

Scalar ProductSchedule::suits(Scalar blocks, Scalar resultRows, Scalar partLength) const {
  const Scalar fits = blocks >= leastBlocks && resultRows >= leastRows && resultRows <= mostRows;
  // A step that straddles two parts could not be fetched whole.
  return partLength.isSet() && tile > attn::partStep ? fits && eq(partLength % tile, 0) : fits;
}

SmallVector<ProductSchedule> productSchedules(const Target& target, attn::MatmulOp op, bool hasEpilogue) {
  const Type element = op.getLhs().getType().getElementType();
  const bool rhsByRows = op.getRhsByRows();
  const bool hasParts = op.getParts() > 1;
  const int depth = 128 / tile::bytesOf(element);
  auto blocksOf = [&](int waves, int width, int tile, int leastBlocks) {
    ProductSchedule schedule{scheduleOf(target, waves, tile, 32 * tile), width, leastBlocks};
    schedule.mayPersist = !element.isF32();
    schedule.leastRows = schedule.rows / 2 + 1;
    return schedule;
  };
  if (const char* x = getenv("SB_P")) {
    int w = 0, n = 0, t = 0, s = 0, p = 0;
    sscanf(x, "%d,%d,%d,%d,%d", &w, &n, &t, &s, &p);
    auto one = blocksOf(w, n, t, 0);
    one.splitsDepth = s;
    one.mayPersist = p;
    return {one};
  }
  const int64_t columns = op.getType().getDims().back();
  const auto width = static_cast<int>(
      attn::isLiteral(columns) ? llvm::PowerOf2Ceil(std::clamp<int64_t>(columns, columnStep, 256)) : 256);
  const ProductSchedule square = blocksOf(plainSchedule(target).waves, std::min(width, 128), depth,
                                          target.computeUnits * (rhsByRows ? 1 : 2) / 3);
  ProductSchedule split = square;
  split.splitsDepth = hasParts && !op.getGrouped();
  if (!target.multipliesAsynchronously || element.isF32()) {
    if (!split.splitsDepth)
      return {square};
    SmallVector<ProductSchedule> both{square, split};
    both.front().leastBlocks = target.computeUnits / 2;
    both.front().leastRows = 0;
    return both;
  }
  SmallVector<ProductSchedule> schedules;
  // An epilogue needs the registers for its operands, and parts need them for a second sum.
  if (width == 256 && !hasEpilogue)
    schedules.push_back(blocksOf(square.waves, hasParts ? 192 : width, depth, target.computeUnits * 2 / 3));
  schedules.push_back(square);
  if (width > 64 && !rhsByRows)
    schedules.push_back(blocksOf(square.waves, 64, 2 * depth, target.computeUnits / 3));
  // Few rows make it a read of the weight, which needs every compute unit and long steps.
  schedules.push_back(
      blocksOf(target.wavesPerProduct, rhsByRows ? std::min(width, 64) : columnStep, 4 * depth, 0));
  schedules.back().leastRows = 0;
  if (hasParts) {
    schedules.push_back(blocksOf(target.wavesPerProduct, std::min(width, 128), depth, 0));
    schedules.back().splitsDepth = split.splitsDepth;
  }
  return schedules;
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

bool fitsRowTerms(const Scores& scores) {
  return keyGradientSchedule(scores).tile * stagedBytes(scores) < scores.plan.target.sharedBytes;
}

} // namespace samebits::passes
