#pragma once

#include "ir/emitter.h"
#include "ir/tile.h"
#include "target/target.h"

namespace samebits::passes {

/// The buffers of one staged tile, which the producer fills in turn. Each has two signals: one that its
/// copies have landed, and one that every consumer has read it. `use` counts the tiles before this one.
struct Ring {
  tile::StageOp stage;
  int offset = 0;
  int bytes = 0;
  int depth = 1;
  int signals = 0; ///< Their offset.

  /// Whether lanes load from it, and so each must say when it is done. Otherwise one speaks for its wave.
  bool isReadByLanes() const { return !llvm::all_of(stage->getUsers(), llvm::IsaPred<tile::IssueOp>); }
  Value bufferFor(Scalar use) const;
  Scalar filled(Scalar use) const;
  Scalar drained(Scalar use) const;
  Scalar parity(Scalar use) const { return use / depth & 1; }
};

/// A kernel's shared memory.
struct Rings {
  SmallVector<Ring> resident; ///< Filled once, ahead of the sweep.
  SmallVector<Ring> streamed; ///< Filled for each step.
  int bytes = 0;

  /// Makes the streamed rings as deep as fits, or reports that two buffers each do not.
  static std::optional<Rings> place(const Target& target, tile::KernelOp kernel, tile::SweepOp sweep);
  auto all() const { return llvm::concat<const Ring>(resident, streamed); }
  const Ring* find(Value tile) const;
};

} // namespace samebits::passes
