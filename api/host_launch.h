// Launches that take host memory, and have finished when they return.
#pragma once

#include "api/call.h"

namespace samebits::inline api {

/// Eager needs no scratch. It asks for some, and checks it, so that a caller that works with eager also works
/// on a GPU.
ScratchSizes eagerScratchSizes(const samebits_program& program, Direction direction, const Call& call);

void launchEager(const samebits_program& program, Direction direction, const Call& call,
                 const Scratch& scratch);
void launchEmulated(const samebits_program& program, Direction direction, const Call& call,
                    const Scratch& scratch);

} // namespace samebits::inline api
