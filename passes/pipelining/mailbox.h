#pragma once

#include "ir/tile.h"
#include "passes/pipelining/signals.h"

namespace samebits::passes {

/// The shared memory by which one wave hands the results of a `tile.draw` to all, itself too.
class Mailbox {
public:
  /// From byte `offset` on.
  Mailbox(tile::DrawOp draw, int offset);

  int end() const { return signals.offset + signals.bytes(); }
  void initialise(Emitter& emit, int waves) const { signals.initialise(emit, 1, waves); }
  /// Waits for room before it calls `find`, since an item that is drawn late goes to the right workgroup.
  void post(Scalar use, function_ref<Values()> find) const;
  Values receive(Scalar use) const;

private:
  Scalar placeOf(Scalar use) const { return use % signals.depth * placeBytes + offset; }

  SmallVector<Type> types;
  int offset;
  int placeBytes = 0;
  Signals signals{.depth = 2};
};

} // namespace samebits::passes
