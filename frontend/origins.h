#pragma once

#include "frontend/graph.h"

namespace samebits::inline frontend {

/// Finds where documents start, from the terms that a mask joins by `and`. The bits of results follow what
/// this finds, so it is part of the numerics, and reads the expression as it was written.
Origins findOrigins(const Expr& mask);

} // namespace samebits::inline frontend
