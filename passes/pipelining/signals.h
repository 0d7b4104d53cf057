#pragma once

#include "ir/emitter.h"
#include "ir/wave.h"

namespace samebits::passes {

/// Two signals for each of the places that uses take in turn: one that it is filled, and one that all have
/// read it.
struct Signals {
  static constexpr int signalBytes = 8;

  int offset = 0;
  int depth = 0;

  int bytes() const { return 2 * depth * signalBytes; }
  Scalar filled(Scalar use) const { return use % depth * signalBytes + offset; }
  Scalar drained(Scalar use) const { return use % depth * signalBytes + (offset + depth * signalBytes); }

  /// By one thread, with the arrivals that each signal takes.
  void initialise(Emitter& emit, int fillers, int readers) const {
    for (int use = 0; use < depth; ++use) {
      wave::InitSignalOp::create(emit, filled(emit.i32(use)).value(), fillers);
      wave::InitSignalOp::create(emit, drained(emit.i32(use)).value(), readers);
    }
  }

  /// A wait takes some 70 cycles even if it passes at once. This can run beside other work.
  Scalar isFilled(Scalar use) const {
    return use.emitter().emit<wave::TestSignalOp>(filled(use), use / depth & 1);
  }

  void awaitFilled(Scalar use) const {
    wave::AwaitSignalOp::create(use.emitter(), filled(use).value(), (use / depth & 1).value());
  }

  /// The phase before a signal's first counts as ended, so the first round does not wait.
  void awaitRoom(Scalar use) const {
    wave::AwaitSignalOp::create(use.emitter(), drained(use).value(), ((use / depth & 1) ^ 1).value());
  }
};

} // namespace samebits::passes
