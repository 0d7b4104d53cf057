#pragma once

#include "ir/mlir.h"

#include "ir/wave_dialect.h.inc"
#define GET_OP_CLASSES
#include "ir/wave_ops.h.inc"

namespace samebits::wave {

/// On an `scf.if`: its body is seldom run, and belongs out of line.
inline constexpr llvm::StringLiteral rareAttribute = "wave.rare";

} // namespace samebits::wave
