#pragma once

#include "ir/emitter.h"
#include "target/target.h"

// The sizes of workgroups and tiles that tuning may choose. What the bits follow, they take from Numerics.
namespace samebits::passes {

class Scores;

/// The most workspace that a schedule takes for speed alone.
inline constexpr int64_t mostOptionalBytes = int64_t{1} << 30;

struct Schedule {
  int waves = 4;
  int rows = 0;       ///< Of a register tile.
  int tile = 32;      ///< The other side's positions in one step.
  int sweepTiles = 0; ///< The tiles in one sweep. In the forward pass they make a segment.
  bool staggered = false;
  bool lags = false;   ///< A step's vector work runs under the trailing products of the step before.
  bool paired = false; ///< Two workgroups should fit the registers of a compute unit.
  /// A step weighs its keys before it knows their maximum, and starts again if a weight comes out too large.
  bool speculates = false;
  /// Tiles that need no mask and no shift have code of their own, which no branch forces to hold a whole tile
  /// of each intermediate value.
  bool separatesWholeTiles = false;
  bool waitsHalfway = false; ///< Both kinds of code start on the weights before the second product has ended.
  bool mayPersist = false;   ///< It has the registers for a loop over items of work.
  /// So they can be dealt in advance. Otherwise a workgroup that persists draws them.
  bool hasEqualItems = false;

  /// All waves hold the same rows. In a step, each scores one block of keys and sums one run of value
  /// columns.
  bool splitsKeys = false;
  /// Two groups of waves hold the same rows. Each sums half of the value's columns.
  bool splitsValue = false;
  bool isLed = false;           ///< Only the first of them scores the keys, two tiles at a time.
  bool readsValueInKey = false; ///< The value's columns are some of the key's, and have no tile of their own.
  int keptColumns = 0;          ///< Of earlier segments' sums, those that wait in shared memory.
  /// A NaN in a query reaches the gradients of all keys in the tiles that are visited. So the schedules that
  /// a launch chooses from decide that for the same rows: so many, if not 0.
  int judgedRows = 0;
  /// Tiles then take the class of their square of positions, as in the walk along the other side.
  bool judgesSquares = false;

  bool drawsItems() const { return mayPersist && !hasEqualItems; }
  int sweepLength() const { return tile * sweepTiles; }
  void judgeSquares() {
    judgedRows = rows;
    judgesSquares = true;
  }
  /// How often a tile holds each row.
  int copies() const { return splitsKeys ? waves : splitsValue ? 2 : 1; }
  int ownRows() const { return rows / copies(); }
};

/// One of the kernels for some work, among which a launch chooses.
struct Choice {
  Schedule schedule;
  Scalar isTaken;
};
using Choices = SmallVector<Choice, 2>;

/// Asynchronous products can leave the operands that stay for a sweep in shared memory, so two groups always
/// fit, and they are faster the wider a tile is.
bool isAsynchronous(const Scores& scores);

/// These two serve any operands.
Schedule prefillSchedule(const Scores& scores);
Schedule decodeSchedule(const Scores& scores);
/// Those, after a schedule that is faster for some operands, if there is one. `rows` bounds those of a block.
Choices prefillChoices(const Scores& scores);
Choices decodeChoices(const Scores& scores, Scalar rows);

Schedule queryGradientSchedule(const Scores& scores);
/// What a step of the walk by keys computes beside its trailing products.
enum class KeyStep {
  Nothing, ///< It sums dK alone, from stored gradients of the scores.
  Weights,
  Gradients,
  GradientsThroughMod, ///< By some arithmetic.
};
Schedule keyGradientSchedule(const Scores& scores, KeyStep step = KeyStep::Gradients);
/// Blocks of half as many keys, if the usual ones would keep no more than half of the card `busy`.
Choices keyGradientChoices(const Scores& scores, const Schedule& usual, Scalar busy);
/// Whether each part of so many blocks of keys should have a workgroup, for so many bytes of workspace.
Scalar gainsFromSplitParts(const Scores& scores, Scalar blocks, Scalar bytes);
Schedule tableGradientSchedule(const Scores& scores);
/// For work that is seldom done: the same tiles, in the smallest workgroup.
Schedule secondPassSchedule(const Target& target, Schedule usual);
/// For kernels without a sweep over scores.
Schedule plainSchedule(const Target& target);

/// Whether one kernel has the registers and the shared memory for the gradients of both key and value.
bool fitsKeyAndValueGradients(const Scores& scores);

/// Whether reading the gradients of the scores back is faster than computing them a second time.
bool gainsFromStoredGradients(const Scores& scores);

/// Whether a step can bring a block of queries as well as a tile of keys.
bool fitsTableGradient(const Scores& scores);

/// Whether shared memory has room for the row terms beside the tiles of query and output gradient.
bool fitsRowTerms(const Scores& scores);

} // namespace samebits::passes
