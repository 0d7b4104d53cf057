#pragma once

#include "passes/pipelining/mailbox.h"
#include "passes/pipelining/step.h"

namespace samebits::passes {

/// Whether the copy engine may fill it. Then each wave of the producer arrives once, and otherwise each lane.
inline bool isMapped(const Ring& ring) {
  return !tile::StageOp(ring.stage).getMapped().empty();
}

/// Rings that are filled together and given back together.
struct Channel : Signals {
  SmallVector<Ring, 2> rings;

  SmallVector<Operation*> readers() const;
  /// Then the consumers of both workgroups must have read a buffer before either fills it.
  bool isMulticast() const;
  /// Whether asynchronous products read what lanes have copied.
  bool needsFence() const;
};

/// The shared memory of a kernel that has a producer.
struct Channels {
  SmallVector<Channel, 1> resident;
  SmallVector<Channel, 2> streamed;
  std::optional<Mailbox> mailbox;
  Block* home; ///< The block that stages the resident tiles, or null.
  int bytes = 0;
  int room = 0; ///< The most bytes that the workgroup may take.

  /// Makes the rings as deep as fits. If even the shallowest do not, `bytes` is more than `room`.
  Channels(const Target& target, const Step& step);
  auto all() const { return llvm::concat<const Channel>(resident, streamed); }
  std::pair<const Channel&, const Ring&> find(tile::StageOp stage) const;
  /// Whether the resident tiles are staged again for each item of work.
  bool reloads() const { return home && home->front().getParentOfType<mlir::LoopLikeOpInterface>(); }

private:
  void setDepths(const Step& step, int residentDepth, int streamedDepth);
  /// Returns `bytes`.
  int layOut();

  int firstByte;
};

} // namespace samebits::passes
