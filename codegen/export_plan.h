#pragma once

#include "ir/tile.h"
#include "runtime/program.h"

namespace samebits::inline codegen {

/// One direction of a plan whose kernels are outlined and whose memory is planned. Launches name kernels
/// by their places in `kernels`.
Plan exportPlan(tile::PlanOp op, bool backward, ArrayRef<tile::KernelOp> kernels);

} // namespace samebits::inline codegen
