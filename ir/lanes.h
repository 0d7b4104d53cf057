#pragma once

#include "ir/emitter.h"
#include "ir/wave.h"

namespace samebits {

/// `value` as lane `lane` has it.
inline Scalar fromLane(Scalar value, Scalar lane) {
  Emitter& emit = value.emitter();
  auto word = [&](Scalar bits) { return emit.emit<wave::FromLaneOp>(bits, lane); };
  if (value.type().isInteger(64))
    return word(value.i32()).unsignedI64() | word((value >> 32).i32()).unsignedI64() << 32;
  if (value.type().isF32())
    return word(value.bitcast(emit.getI32Type())).bitcast(value.type());
  return word(value.i32()).to(value.type());
}

} // namespace samebits
