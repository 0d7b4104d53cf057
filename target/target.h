#pragma once

#include "ir/position.h"

#include <string_view>
#include <vector>

namespace samebits {

/// A matrix instruction with Target::rowsPerWave rows a wave.
struct MatrixInstruction {
  std::string_view function; ///< In the prelude.
  int depth = 0;             ///< The products that it adds to each element.
};

/// Which accesses of shared memory can conflict. The lanes of one phase are served together; each list
/// spans, by XOR, the lanes of the phase that lane 0 is in.
struct SharedBanks {
  int readBanks = 32;
  int writeBanks = 32;
  std::vector<int> read4;
  std::vector<int> read8;
  std::vector<int> read16;
  std::vector<int> write4;
  std::vector<int> write8;
  std::vector<int> write16;
};

/// How a wave's instructions overlap its matrix instructions, in ticks of four cycles.
struct IssueCosts {
  int gapTicks = 0; ///< What one matrix instruction leaves for other work.
  /// The float work that it should take of that, while the other wave of a staggered pair needs the rest.
  int staggeredTicks = 0;
  int transcendentalTicks = 0;
  int waitStates = 0; ///< Until the result of a matrix instruction may be read.
  int f32WaitStates = 0;
};

/// How the groups of waves that multiply, and the one that copies their operands, share the registers. They
/// are counted by thread.
struct WaveGroups {
  int registers = 0;         ///< Of one thread of each group, together.
  int producerRegisters = 0; ///< The least that it can do with.
  int scalarRegisters = 0;   ///< What a consumer needs beside the results of its products.

  int consumerRegisters(int consumers) const { return (registers - producerRegisters) / consumers / 8 * 8; }
  int tileRegisters(int consumers) const { return consumerRegisters(consumers) - scalarRegisters; }
};

/// All that the passes know of a GPU. They never compare its name.
struct Target {
  std::string_view name;
  int waveSize = 64;
  int rowsPerWave = 32; ///< Of a register tile.
  int lanesPerRow = 2;  ///< The lanes that share one row of a register tile.
  /// The layout of a wave's block of 32 columns, which is that of the matrix instruction's result.
  std::vector<Position> laneBases;
  std::vector<Position> elementBases;
  /// Where each lane reads the instruction's shared operand: a row is a column of the result, and a column
  /// is a depth. A lane takes several depths in a row.
  std::vector<Position> operandLaneBases;
  int computeUnits = 0; ///< Of a whole card. It shapes the deal of work, which is right for any other count.
  /// What work that runs together should keep within, of a cache that all compute units share; or 0.
  int cachedBytes = 0;
  int sharedBytes = 0;     ///< The most that a workgroup can have.
  int widestKeyTile = 64;  ///< In a 16-bit type. Part of the numerics.
  int wavesPerProduct = 1; ///< The waves of a group, which run one matrix instruction together.
  /// Tiles go from global to shared memory while other work runs, and through no register.
  bool copiesAsynchronously = false;
  bool hasTensorMaps = false; ///< By which one thread can have a whole 16-bit tile copied.
  /// A 16-bit product runs on while its waves do other work, and reads panels of shared memory by itself.
  bool multipliesAsynchronously = false;
  /// Any other takes both operands in small square blocks, of which none holds a row's product with itself.
  bool multipliesInFragments = false;
  bool hasAccumulatorRegisters = false; ///< A second file, between which and the first the toolchain copies.
  bool zeroAbsorbsNan = false;          ///< In a multiplication that costs no more than the usual one.
  bool transposesOnRead = false;
  bool roundsToBf16 = false; ///< In one instruction.
  bool prefetches = false;   ///< An instruction brings a line to the cache, and to no register.
  bool hasTanh = false;
  bool widensFnuz = false;        ///< Its instructions read those forms of fp8, and not the OCP's.
  bool miscountsSignBits = false; ///< Its toolchain does, in the low word of a 64-bit multiply-add.
  bool sizesSharedAtLaunch = false;
  bool startsKernelsEarly = false; ///< While the one before still runs.
  /// The softmax fills the vector unit, so it pays to skip the maximum of a tile's scores on a guess.
  bool gainsFromSpeculation = false;
  MatrixInstruction bf16;
  MatrixInstruction f16;
  MatrixInstruction f32;
  SharedBanks banks;
  IssueCosts issue;
  WaveGroups groups;
  /// The files of codegen/prelude/ whose functions stand for the ops of the wave dialect.
  std::vector<std::string_view> preludes;
};

const std::vector<Target>& allTargets();
/// Null if there is none of that name.
const Target* findTarget(std::string_view name);

} // namespace samebits
