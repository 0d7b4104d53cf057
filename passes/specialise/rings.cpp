#include "passes/specialise/rings.h"

#include "passes/kernel/panels.h"

namespace samebits::passes {

static constexpr int signalBytes = 8;
static constexpr int deepestRing = 4;
/// A consumer holds the last step's buffers until it has started on the next.
static constexpr int shallowestRing = 2;

Value Ring::bufferFor(Scalar use) const {
  return tile::BufferOp::create(use.emitter(), tile::StageOp(stage).getType(),
                                (use % depth * bytes + offset).value());
}

Scalar Ring::filled(Scalar use) const {
  return use % depth * signalBytes + signals;
}

Scalar Ring::drained(Scalar use) const {
  return use % depth * signalBytes + (signals + depth * signalBytes);
}

static int layOut(Rings& rings, int depth) {
  constexpr int swizzlePeriod = 8 * panelWidth;
  for (Ring& ring : rings.streamed)
    ring.depth = depth;
  int end = 0;
  for (Ring& ring : llvm::concat<Ring>(rings.resident, rings.streamed)) {
    ring.offset = static_cast<int>(llvm::alignTo(end, swizzlePeriod));
    end = ring.offset + ring.depth * ring.bytes;
  }
  for (Ring& ring : llvm::concat<Ring>(rings.resident, rings.streamed))
    ring.signals = std::exchange(end, end + 2 * ring.depth * signalBytes);
  return end;
}

std::optional<Rings> Rings::place(const Target& target, tile::KernelOp kernel, tile::SweepOp sweep) {
  Rings rings;
  kernel.walk([&](tile::StageOp stage) {
    (sweep->isAncestor(stage) ? rings.streamed : rings.resident)
        .push_back({.stage = stage, .bytes = footprintOf(stage.getType())});
  });
  for (int depth = deepestRing; depth >= shallowestRing; --depth)
    if (rings.bytes = layOut(rings, depth); rings.bytes <= target.sharedBytes)
      return rings;
  sweep.emitError() << "the tiles of two steps take " << rings.bytes << " bytes of shared memory, and "
                    << target.name << " has " << target.sharedBytes;
  return std::nullopt;
}

const Ring* Rings::find(Value tile) const {
  for (const Ring& ring : all())
    if (ring.stage == tile.getDefiningOp())
      return &ring;
  return nullptr;
}

} // namespace samebits::passes
