#pragma once

#include "ir/attn.h"

namespace samebits::passes {

/// For each value in `map`'s region, a bit for each axis that it varies along.
inline DenseMap<Value, unsigned> axesOfValues(attn::MapOp map) {
  DenseMap<Value, unsigned> axesOf;
  for (Operation& op : map.getElement().front().without_terminator()) {
    auto index = dyn_cast<attn::IndexOp>(op);
    unsigned axes = index ? 1U << index.getAxis() : 0;
    for (const Value operand : op.getOperands())
      axes |= axesOf.lookup(operand);
    axesOf[op.getResult(0)] = axes;
  }
  return axesOf;
}

} // namespace samebits::passes
