#pragma once

#include "passes/tiling/sequences.h"

namespace samebits::passes {

/// In a kernel: lets the copy engine fetch the tile of `tileRows` rows whose first element has these indices,
/// if `isWhole`. The last two axes of `view` are rows and columns, and must be as AlignedRows leaves them.
///
/// It gives nothing for a target or a type that has no use for it. Layouts that are no matrix, which only the
/// launch can tell, leave the tile to the threads. Unless it `needsZeroRows`, those that the view lacks may
/// hold anything.
MappedTile mapTile(PlanBuilder& plan, const View& view, ArrayRef<Scalar> indices, int tileRows,
                   Scalar isWhole, bool needsZeroRows = true);

/// The same for a workgroup's own rows, which run from `block` on in one head of a view by head.
MappedTile mapRows(PlanBuilder& plan, const View& view, const RowBlock& block, Scalar head, int rows);

} // namespace samebits::passes
