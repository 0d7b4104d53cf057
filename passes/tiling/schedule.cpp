#include "passes/tiling/schedule.h"

#include "ir/fp8.h"
#include "passes/tiling/scores.h"

namespace samebits::passes {

/// With eight waves, two share each SIMD and have 256 registers each. This much of that may hold tiles
/// that stay for a whole sweep; the rest is for scores, operands on their way, and addresses.
static constexpr int residentBudget = 128;
static constexpr int decodingWaves = 4;

static int registersFor(const Scores& scores, int operandColumns, int accumulatorColumns) {
  const Target& target = scores.plan.target;
  return (operandColumns * tile::bytesOf(scores.element) / 4 + accumulatorColumns) * target.rowsPerWave /
         target.waveSize;
}

static int stagedBytes(const Scores& scores) {
  return stagedBytes(scores.element, scores.headSize, scores.valueSize);
}

static Schedule scheduleOf(const Target& target, int waves, int tile, int segment) {
  return {waves, waves * target.rowsPerWave, tile, segment / tile, waves >= 8};
}

bool isAsynchronous(const Scores& scores) {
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

/// The test is on a lane's sum of weights, which in f16's small headroom would often fail for no reason.
static bool speculates(const Scores& scores, const Schedule& schedule) {
  // It keeps the logits beside the weights, in registers that a mod or wider tiles need.
  const bool hasRoom = isAsynchronous(scores) || (schedule.staggered && scores.scoreMod.empty());
  return scores.plan.target.gainsFromSpeculation && hasRoom && scores.numerics.headroom > 16 &&
         !scores.weighting.drops();
}

/// Packed sequences and documents are mostly short, and end inside a tile.
static bool hasLongRows(const Scores& scores) {
  return !scores.queries.isPacked() && !scores.mask.origins.varyByRow();
}

/// More would cost the second buffer of queries. Short rows gain nothing, and miss the cache that it takes.
static int keptColumns(const Scores& scores) {
  return hasLongRows(scores) ? std::min(scores.valueSize, 64) : 0;
}

/// Those of a block's sums that fit beside two buffers of keys and values.
static int columnsBesideTiles(const Scores& scores, const Schedule& schedule) {
  // Narrow tiles are padded until each thread has a piece to fetch.
  const int tiles = 2 * schedule.tile * std::max(stagedBytes(scores), 512);
  const int room = std::max(scores.plan.target.sharedBytes - tiles, 0);
  return std::min(scores.valueSize, room / (schedule.rows * columnStep * int{sizeof(float)}) * columnStep);
}

/// The forward pass, where the value is too wide for one group's registers.
static Schedule twoHalvesSchedule(const Scores& scores) {
  const Target& target = scores.plan.target;
  Schedule schedule =
      scheduleOf(target, 2 * target.wavesPerProduct, scores.numerics.keyTile, scores.numerics.keySegment);
  schedule.splitsValue = true;
  schedule.speculates = speculates(scores, schedule);
  return schedule;
}

Schedule prefillSchedule(const Scores& scores) {
  if (scores.valueSize > attn::widestSum)
    return twoHalvesSchedule(scores);
  const int registers = registersFor(scores, scores.headSize, scores.valueSize);
  Schedule schedule = scheduleOf(scores.plan.target, wavesFor(scores, registers), scores.numerics.keyTile,
                                 scores.numerics.keySegment);
  schedule.speculates = speculates(scores, schedule);
  schedule.mayPersist = isAsynchronous(scores) && !scores.isWide();
  // Short sweeps and the softmax of plain small heads gain nothing. Larger heads and dropout lack the
  // registers, and a producer that widens fp8 cannot give up its own.
  schedule.lags = schedule.mayPersist && hasLongRows(scores) && stagedBytes(scores) <= 512 &&
                  (scores.valueSize > 64 || !scores.scoreMod.empty()) && !scores.weighting.drops() &&
                  !isFp8(scores.key.element) && !isFp8(scores.value.element);
  if (schedule.mayPersist && scores.valueSize > 64)
    schedule.keptColumns = keptColumns(scores);
  if (!scores.plan.target.copiesAsynchronously && schedule.staggered)
    schedule.keptColumns = columnsBesideTiles(scores, schedule);
  return schedule;
}

static std::optional<Schedule> splitSchedule(const Scores& scores) {
  const Target& target = scores.plan.target;
  constexpr int keys = decodingWaves * columnStep;
  // A producer needs two buffers, and leaves out the panels of a value that its last waves would read.
  const bool fits = target.copiesAsynchronously
                        ? 2 * keys * stagedBytes(scores) <= target.sharedBytes &&
                              llvm::isPowerOf2_64(llvm::divideCeil(scores.valueSize, 64))
                        : keys * stagedBytes(scores) <= target.sharedBytes;
  if (scores.element.isF32() || scores.isWide() || !fits)
    return std::nullopt;
  Schedule schedule = scheduleOf(target, decodingWaves, keys, scores.numerics.keySegment);
  schedule.splitsKeys = true;
  // With asynchronous copies, each workgroup wants room for three steps. Without, a SIMD's second wave is
  // another workgroup's, or a producer.
  schedule.paired = !target.copiesAsynchronously || stagedBytes(scores) <= 256 ||
                    (stagedBytes(scores) <= 512 && isFp8(scores.key.element) && isFp8(scores.value.element));
  return schedule;
}

static Choices either(const Choice& faster, const Schedule& usual) {
  Choices choices{faster, {usual, !faster.isTaken}};
  llvm::erase_if(choices, [](const Choice& choice) { return choice.isTaken.constant() == 0; });
  return choices;
}

static Choices withValueInKey(const Scores& scores, const Schedule& usual) {
  const Scalar column = scores.valueColumnInKey;
  Choice faster{usual, column.isSet() ? column >= 0 : scores.plan.emit.boolean(false)};
  faster.schedule.readsValueInKey = true;
  // With no tile of values, there is room for two of keys.
  if (Schedule& schedule = faster.schedule; usual.splitsValue) {
    schedule.isLed = true;
    schedule.staggered = false;
    schedule.tile *= 2;
    schedule.sweepTiles /= 2;
  }
  return either(faster, usual);
}

Choices prefillChoices(const Scores& scores) {
  const Schedule usual = prefillSchedule(scores);
  // Two groups do not hide the exponentials of small heads. A third leaves no registers for what a mod loads
  // by key.
  const bool hasTables = scores.loadsBy({attn::Variable::KeyIndex});
  if (!isAsynchronous(scores) || stagedBytes(scores) > 256 || hasTables)
    return withValueInKey(scores, usual);
  Schedule three = usual;
  three.waves = 12;
  three.lags = false;
  three.keptColumns = keptColumns(scores);
  three.rows = three.waves * scores.plan.target.rowsPerWave;
  const Scalar rows = scores.queries.total() * scores.spread() / maxOf(scores.queries.count(), 1);
  return either({three, roundUp(rows, three.rows) * 8 < roundUp(rows, usual.rows) * 9}, usual);
}

Choices decodeChoices(const Scores& scores, Scalar rows) {
  const Schedule usual = decodeSchedule(scores);
  const std::optional<Schedule> split = splitSchedule(scores);
  return split && !usual.splitsKeys ? either({*split, rows <= split->ownRows()}, usual)
                                    : withValueInKey(scores, usual);
}

Schedule decodeSchedule(const Scores& scores) {
  if (scores.valueSize > attn::widestSum)
    return twoHalvesSchedule(scores);
  const Target& target = scores.plan.target;
  if (const auto split = splitSchedule(scores); split && target.wavesPerProduct == 1)
    return *split;
  Schedule schedule = scheduleOf(target, decodingWaves, scores.numerics.keyTile, scores.numerics.keySegment);
  schedule.speculates = speculates(scores, schedule);
  schedule.paired = !target.copiesAsynchronously && prefillSchedule(scores).staggered &&
                    schedule.tile * stagedBytes(scores) * 2 <= target.sharedBytes;
  return schedule;
}

/// Asynchronous products of 32 columns wait for shared memory, so a large head takes 64 where it has one sum.
/// That leaves no registers for a mod.
static bool fitsLargeStep(const Scores& scores) {
  return isAsynchronous(scores) && !scores.isWide() && scores.scoreMod.empty();
}

static int queryGradientTile(const Scores& scores) {
  // What a mod loads for each score takes the registers of another tile.
  if (isAsynchronous(scores) && stagedBytes(scores) <= 256 &&
      !scores.loadsBy({attn::Variable::QueryIndex, attn::Variable::KeyIndex}))
    return 128;
  return fitsLargeStep(scores) ? 64 : backwardTile(scores);
}

Schedule queryGradientSchedule(const Scores& scores) {
  const int registers = registersFor(scores, scores.headSize + scores.valueSize, scores.headSize);
  // dQ is one chain of products, so its segments move no term.
  Schedule schedule = scheduleOf(scores.plan.target, wavesFor(scores, registers), queryGradientTile(scores),
                                 scores.numerics.querySegment);
  schedule.mayPersist = isAsynchronous(scores);
  return schedule;
}

static int keyGradientRegisters(const Scores& scores) {
  return registersFor(scores, scores.headSize + scores.valueSize, scores.headSize + scores.valueSize);
}

Schedule keyGradientSchedule(const Scores& scores, KeyStep step) {
  const Target& target = scores.plan.target;
  const int waves = wavesFor(scores, keyGradientRegisters(scores));
  // A wave alone on its SIMD pays for every scalar instruction and barrier, so its steps should be long.
  const bool hasRoom =
      isAsynchronous(scores)
          ? step == KeyStep::Nothing || (step == KeyStep::Weights && !scores.isWide()) ||
                (!fitsKeyAndValueGradients(scores) && fitsLargeStep(scores) && !scores.weighting.drops())
          : waves == 4 && target.transposesOnRead && !scores.element.isF32() && stagedBytes(scores) <= 512;
  // Small heads have just the registers for twice that, unless a mod or a mask needs any.
  const bool isSmall = stagedBytes(scores) <= 256;
  const bool isLean = isAsynchronous(scores) && isSmall && hasLongRows(scores) && scores.scoreMod.empty() &&
                      !scores.weighting.drops() && !scores.mask.hasTables() && !scores.mask.origins.exist();
  const int tile = isLean ? 128 : hasRoom ? 64 : backwardTile(scores);
  Schedule schedule = scheduleOf(target, waves, tile, scores.numerics.querySegment);
  if (isAsynchronous(scores)) {
    // A mod's derivative and dropout each need a third tile, for which heads of 128 leave no registers.
    const bool hasThirdTile =
        step == KeyStep::GradientsThroughMod || (step == KeyStep::Gradients && scores.weighting.drops());
    schedule.separatesWholeTiles = isSmall || (hasThirdTile && schedule.tile > columnStep);
    schedule.waitsHalfway = isLean && step == KeyStep::Gradients;
    // Larger heads lack the room for the next item's keys. A group's items are too long to gain.
    schedule.mayPersist = (isSmall || step == KeyStep::Nothing) && scores.group.constant() == 1;
  }
  return schedule;
}

/// A group that has the matrix unit to itself takes 0.7 of the time for a step.
Choices keyGradientChoices(const Scores& scores, const Schedule& usual, Scalar busy) {
  const Target& target = scores.plan.target;
  Schedule narrow = usual;
  narrow.waves = target.wavesPerProduct;
  narrow.judgedRows = usual.rows;
  narrow.rows = narrow.waves * target.rowsPerWave;
  narrow.staggered = narrow.mayPersist = false;
  const bool mayHalve = isAsynchronous(scores) && narrow.rows < usual.rows && !usual.judgesSquares &&
                        !scores.mask.origins.varyByRow();
  return either({narrow, mayHalve ? busy * 2 <= target.computeUnits : scores.plan.emit.boolean(false)},
                usual);
}

Scalar gainsFromSplitParts(const Scores& scores, Scalar blocks, Scalar bytes) {
  const Target& target = scores.plan.target;
  const Scalar areFew = blocks * 2 <= target.computeUnits * 3;
  if (scores.mask.exists())
    return areFew;
  // Otherwise the last round of equal blocks would leave a ninth of the card's time unused.
  return areFew || (blocks * 9 < roundUp(blocks, target.computeUnits) * 8 && bytes <= mostOptionalBytes);
}

Schedule tableGradientSchedule(const Scores& scores) {
  const int waves = isAsynchronous(scores) && stagedBytes(scores) <= 512 ? 8 : 4;
  Schedule schedule = scheduleOf(scores.plan.target, waves, backwardTile(scores), 32 * backwardTile(scores));
  schedule.staggered = false;
  schedule.mayPersist = isAsynchronous(scores);
  return schedule;
}

Schedule secondPassSchedule(const Target& target, Schedule usual) {
  Schedule schedule =
      scheduleOf(target, usual.splitsValue ? usual.waves : 4, usual.tile, usual.sweepLength());
  schedule.splitsValue = usual.splitsValue;
  return schedule;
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
           target.groups.tileRegisters(2);
  // Where no read transposes, each 16-bit tile is staged a second time, by columns.
  const bool stagesTwice = !target.transposesOnRead && !scores.element.isF32();
  if (stagesTwice && 2 * backwardTile(scores) * stagedBytes(scores) >= target.sharedBytes)
    return false;
  return keyGradientRegisters(scores) <= (target.hasAccumulatorRegisters ? 2 : 1) * residentBudget;
}

bool gainsFromStoredGradients(const Scores& scores) {
  return isAsynchronous(scores) && !fitsKeyAndValueGradients(scores);
}

bool fitsTableGradient(const Scores& scores) {
  return !scores.isWide() && stagedBytes(scores) <= 1024;
}

bool fitsRowTerms(const Scores& scores) {
  return keyGradientSchedule(scores).tile * stagedBytes(scores) < scores.plan.target.sharedBytes;
}

} // namespace samebits::passes
