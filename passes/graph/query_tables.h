#pragma once

#include "ir/attn.h"

namespace samebits::passes {

/// Whether an attention takes this use as its query.
inline bool isQuery(mlir::OpOperand& use) {
  return isa<attn::AttentionOp, attn::CheckBoundsOp>(use.getOwner()) && use.getOperandNumber() == 0;
}

/// If `map` feeds only queries, moves the functions that all its heads share, such as RoPE's sines, to a
/// table of their own. What is left may be cheap enough for the attention to compute.
void tabulateAcrossHeads(attn::MapOp map);

} // namespace samebits::passes
