#pragma once

#include "ir/attn.h"

// The ways in which a map can leave its work to the nodes around it.
namespace samebits::passes {

/// Returns whether the map only moved elements in a way that strides can express, and so is gone.
bool replaceByView(attn::MapOp map);

/// If the map is small and is alone in reading a matrix kernel's result, element for element, marks it and
/// moves that kernel's node up to it.
void markIfEpilogue(attn::MapOp map);

} // namespace samebits::passes
