#pragma once

#include "ir/mlir.h"

// Moves work of a loop's step to the step before, or out of the loop. A function that returns a loop has
// replaced the one that it was given.
namespace samebits::passes {

/// The toolchain moves no opaque value, and so would copy one that does not change at every step.
void hoistOpaqueValues(scf::ForOp loop);

/// Loads return in order, so waiting for a page's number would mean waiting for every tile on its way. Makes
/// the previous step read each such number, as it starts its own fetch.
scf::ForOp readPagesAhead(scf::ForOp loop);

/// Makes the previous step issue the loads that the first `loadDistance` matrix instructions of a step need.
/// `earlyBy` gets, for each moved load, how many matrix instructions of that step should follow it.
scf::ForOp rotateFirstLoads(scf::ForOp loop, int loadDistance, DenseMap<Operation*, int>& earlyBy);

} // namespace samebits::passes
