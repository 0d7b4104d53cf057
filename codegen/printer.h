#pragma once

#include "ir/tile.h"
#include "target/target.h"

#include <string>

namespace samebits::inline codegen {

/// One translation unit with the target's prelude and the kernels, which must be at wave level. Each op
/// becomes one statement.
std::string printKernels(ArrayRef<tile::KernelOp> kernels, const Target& target);

} // namespace samebits::inline codegen
