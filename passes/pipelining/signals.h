#pragma once

#include "passes/pipelining/step.h"

namespace samebits::passes {

/// Each buffer has two signals: one that its copies have landed, and one that every consumer has read it.
struct SignalledRing : Ring {
  int signals = 0; ///< Their offset.

  /// Whether lanes load from it, and so each must say when it is done. Otherwise one speaks for its wave.
  bool isReadByLanes() const { return !llvm::all_of(stage->getUsers(), llvm::IsaPred<tile::IssueOp>); }
  /// Whether the copy engine may fill it. Then each wave of the producer arrives once, and otherwise each
  /// lane.
  bool isMapped() const { return !tile::StageOp(stage).getMapped().empty(); }
  /// Then the consumers of both workgroups must have read a buffer before either fills it.
  bool isMulticast() const { return tile::StageOp(stage).getMulticast(); }
  Scalar filled(Scalar use) const;
  Scalar drained(Scalar use) const;
  Scalar parity(Scalar use) const { return use / depth & 1; }
};

/// The shared memory of a kernel that has a producer.
struct Rings {
  SmallVector<SignalledRing> resident;
  SmallVector<SignalledRing> streamed;
  int bytes = 0;

  /// Makes the rings as deep as fits. If even the shallowest do not, `bytes` is more than the target has.
  Rings(const Target& target, const Step& step);
  auto all() const { return llvm::concat<const SignalledRing>(resident, streamed); }
  const SignalledRing* find(Value tile) const;
  /// The block that stages the resident tiles, or null.
  Block* home() const { return resident.empty() ? nullptr : resident.front().stage->getBlock(); }
  /// Whether they are staged again for each item of work.
  bool reloads() const { return home() && resident.front().stage->getParentOfType<scf::ForOp>(); }

private:
  void layOut(int residentDepth, int streamedDepth);

  int firstByte;
};

} // namespace samebits::passes
