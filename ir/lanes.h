#pragma once

#include "ir/emitter.h"
#include "ir/wave.h"

namespace samebits::inline ir {

/// `value` as lane `lane` has it.
inline Scalar fromLane(Scalar value, Scalar lane) {
  Emitter& emit = value.emitter();
  auto word = [&](Scalar bits) { return emit.emit<wave::FromLaneOp>(bits, lane); };
  if (value.type().isInteger(64))
    return emit.emit<wave::JoinWordsOp>(word(value.i32()), word((value >> 32).i32()));
  if (value.type().isF32())
    return word(value.bitcast(emit.getI32Type())).bitcast(value.type());
  return word(value.i32()).to(value.type());
}

/// The least of an i32 in a wave of so many lanes.
inline Scalar leastOfLanes(Scalar value, int lanes) {
  Emitter& emit = value.emitter();
  const Scalar lane = emit.emit<wave::ThreadOp>() & (lanes - 1);
  for (int distance = 1; distance < lanes; distance *= 2)
    value = minOf(value, fromLane(value, lane ^ distance));
  return emit.emit<wave::UniformOp>(value);
}

/// The sum of an i32 over this lane and those before it.
inline Scalar sumUpToLane(Scalar value, int lanes) {
  const Scalar lane = value.emitter().emit<wave::ThreadOp>() & (lanes - 1);
  for (int distance = 1; distance < lanes; distance *= 2)
    value = value + choose(lane >= distance, fromLane(value, maxOf(lane - distance, 0)), 0);
  return value;
}

inline Scalar ballot(Scalar bit) {
  return bit.emitter().emit<wave::BallotOp>(bit);
}

/// Of a ballot that is not empty.
inline Scalar firstLaneOf(Scalar bits) {
  return bits.emitter().emit<math::CountTrailingZerosOp>(bits).i32();
}

inline Scalar lastLaneOf(Scalar bits) {
  auto lastOf = [&](Scalar word) { return 31 - bits.emitter().emit<math::CountLeadingZerosOp>(word); };
  const Scalar high = (bits >> 32).i32();
  return choose(ne(high, 0), 32 + lastOf(high), lastOf(bits.i32()));
}

inline Scalar countLanes(Scalar bits) {
  return bits.emitter().emit<math::CtPopOp>(bits).i32();
}

/// Carries values through the lanes of a ballot, from the lowest.
inline Values forEachLane(Scalar bits, ValueRange inits, function_ref<Values(Scalar lane, ValueRange)> body) {
  Emitter& emit = bits.emitter();
  Values all(inits);
  all.push_back(bits);
  all = emit.loop(0, countLanes(bits), 1, all, [&](Scalar, ValueRange carried) {
    const Scalar pending = emit.wrap(carried.back());
    Values next = body(firstLaneOf(pending), carried.drop_back());
    next.push_back(pending & (pending - 1));
    return next;
  });
  all.pop_back();
  return all;
}

} // namespace samebits::inline ir
