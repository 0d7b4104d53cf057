#pragma once

#include "ir/layout.h"
#include "target/target.h"

// The layouts that a target's instructions call for.
namespace samebits::passes {

/// Of every tile that is computed on.
RegisterLayout matrixLayout(const Target& target, int waves, int rows, int columns);

inline constexpr int lineBytes = 128;
/// Gives each wave the same rows, and neighbouring lanes the pieces of one cache line.
RegisterLayout lineLayout(const Target& target, tile::RegistersType type);

/// How a shared tile is stored, before its swizzle.
struct Storage {
  int rows = 0;
  int columns = 0; ///< A power of two, which may exceed the tile's own.
  int elementBytes = 0;
  bool isColumnMajor = false;
};

/// The smallest storage for `type` that gives each of `threads` a whole piece to fetch.
Storage storageFor(tile::StageOp stage, bool isColumnMajor, int threads);
/// The storage of a tile that has its layout.
Storage storageOf(tile::SharedType type);
/// Of a tile on its way from global to shared memory.
RegisterLayout fetchLayout(const Storage& storage, int threads, bool locatesRows);

/// Whether a matrix product needs this shared operand stored by columns.
bool needsColumnMajor(const Target& target, tile::MatmulOp op);
/// Whether it reads that operand with the instruction that transposes.
bool readsTransposed(const Target& target, tile::MatmulOp op);
/// Where each lane starts to read that operand.
Bases operandLanes(const Target& target, tile::MatmulOp op);

/// How much further on each wave starts, in a product by wave.
Bases operandWaves(tile::MatmulOp op, int waves);

/// The shared memory that a tile's registers take.
int bytesOf(tile::RegistersType type);
/// The same for an input of `tile.broadcast`, of which only the first group's rows go there.
int broadcastBytesOf(const Target& target, tile::RegistersType type);

/// Equal accesses of shared memory by all lanes.
struct SharedAccess {
  Bases lanes;
  int bytes = 0;
  bool writes = false;
};

SharedLayout plainLayout(const Storage& storage);
/// How many times as long as it should `access` takes, through bank conflicts.
int conflictDegree(const SharedBanks& banks, const SharedLayout& layout, int elementBytes,
                   const SharedAccess& access);
/// The plain layout, with 16-byte pieces moved so that `accesses` conflict as little as they can.
SharedLayout swizzledLayout(const SharedBanks& banks, const Storage& storage,
                            ArrayRef<SharedAccess> accesses);

} // namespace samebits::passes
