#pragma once

#include "ir/mlir.h"
#include "target/target.h"

// The sizes of workgroups and tiles that tuning may choose. What the bits follow, they take from Numerics.
namespace samebits::passes {

class Scores;

struct Schedule {
  int waves = 4;
  int rows = 0;       ///< Of a register tile.
  int tile = 32;      ///< The other side's positions in one step.
  int sweepTiles = 0; ///< The tiles in one sweep. In the forward pass they make a segment.
  bool staggered = false;
  bool paired = false;     ///< Two workgroups should fit the registers of a compute unit.
  bool mayPersist = false; ///< It has the registers for a loop over items of work.

  /// All waves hold the same rows. In a step, each scores one block of keys and sums one run of value
  /// columns.
  bool splitsKeys = false;

  int sweepLength() const { return tile * sweepTiles; }
  int ownRows() const { return splitsKeys ? rows / waves : rows; }
};

Schedule prefillSchedule(const Scores& scores);
Schedule decodeSchedule(const Scores& scores);
Schedule queryGradientSchedule(const Scores& scores);
Schedule keyGradientSchedule(const Scores& scores);
Schedule tableGradientSchedule(const Scores& scores);
/// For work that is seldom done: the same tiles, in the smallest workgroup.
Schedule secondPassSchedule(const Target& target, Schedule usual);
/// For kernels without a sweep over scores.
Schedule plainSchedule(const Target& target);

/// Whether one kernel has the registers and the shared memory for the gradients of both key and value.
bool fitsKeyAndValueGradients(const Scores& scores);

/// Whether a step can bring a block of queries as well as a tile of keys.
bool fitsTableGradient(const Scores& scores);

/// Whether shared memory has room for the row terms beside the tiles of query and output gradient.
bool fitsRowTerms(const Scores& scores);

} // namespace samebits::passes
