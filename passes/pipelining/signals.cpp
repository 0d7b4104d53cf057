#include "passes/pipelining/signals.h"

#include "passes/kernel/panels.h"

namespace samebits::passes {

static constexpr int signalBytes = 8;
static constexpr int deepestRing = 4;
/// A step with no vector work is short, so more must be in flight.
static constexpr int deepestProductRing = 8;
/// A consumer holds the last step's buffers until it has started on the next.
static constexpr int shallowestRing = 2;

Scalar SignalledRing::filled(Scalar use) const {
  return use % depth * signalBytes + signals;
}

Scalar SignalledRing::drained(Scalar use) const {
  return use % depth * signalBytes + (signals + depth * signalBytes);
}

Rings::Rings(const Target& target, const Step& step)
    : firstByte(static_cast<int>(step.sweep->getParentOfType<tile::KernelOp>().getSharedBytes())) {
  for (const Ring& ring : step.resident)
    resident.push_back({ring});
  for (const Ring& ring : step.streamed)
    streamed.push_back({ring});
  // With a second buffer for what is resident, the producer can start on the next item during this one.
  for (int residentDepth = reloads() ? 2 : 1; residentDepth > 0; --residentDepth)
    for (int depth = step.leading.empty() ? deepestProductRing : deepestRing; depth >= shallowestRing;
         --depth)
      if (layOut(residentDepth, depth); bytes <= target.sharedBytes)
        return;
}

void Rings::layOut(int residentDepth, int streamedDepth) {
  constexpr int swizzlePeriod = 8 * panelWidth;
  for (Ring& ring : resident)
    ring.depth = residentDepth;
  for (Ring& ring : streamed)
    ring.depth = streamedDepth;
  bytes = firstByte;
  for (Ring& ring : llvm::concat<SignalledRing>(resident, streamed)) {
    ring.bytes = footprintOf(ring.stage.getType());
    ring.offset = static_cast<int>(llvm::alignTo(bytes, swizzlePeriod));
    bytes = ring.offset + ring.depth * ring.bytes;
  }
  for (SignalledRing& ring : llvm::concat<SignalledRing>(resident, streamed))
    ring.signals = std::exchange(bytes, bytes + 2 * ring.depth * signalBytes);
}

const SignalledRing* Rings::find(Value tile) const {
  for (const SignalledRing& ring : all())
    if (ring.stage == tile.getDefiningOp())
      return &ring;
  return nullptr;
}

} // namespace samebits::passes
