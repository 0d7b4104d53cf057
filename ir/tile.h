#pragma once

#include "ir/mlir.h"

#include "ir/tile_dialect.h.inc"
#include "ir/tile_enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/tile_attributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/tile_types.h.inc"
#define GET_OP_CLASSES
#include "ir/tile_ops.h.inc"

namespace samebits::tile {

inline RegistersType typeOf(Value tile) {
  return cast<RegistersType>(tile.getType());
}

/// The bytes that a float or an integer takes in memory.
inline int bytesOf(Type element) {
  return static_cast<int>(llvm::divideCeil(element.getIntOrFloatBitWidth(), 8));
}

/// The widest access, to which every row in global memory is aligned.
inline constexpr int vectorBytes = 16;

} // namespace samebits::tile
