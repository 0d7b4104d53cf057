#pragma once

#include "passes/tiling/plan_builder.h"
#include "passes/tiling/tiles.h"

namespace samebits::passes {

/// In a kernel: lets the copy engine fetch the tile of `tileRows` rows whose first element has these indices,
/// if `isWhole`. The last two axes of `view` are rows and columns, and must be as AlignedRows leaves them.
///
/// It gives nothing for a target or a type that has no use for it. Layouts that are no matrix, which only the
/// launch can tell, leave the tile to the threads. Unless it `needsZeroRows`, those that the view lacks may
/// hold anything.
MappedTile mapTile(PlanBuilder& plan, const View& view, ArrayRef<Scalar> indices, int tileRows,
                   Scalar isWhole, bool needsZeroRows = true);

} // namespace samebits::passes
