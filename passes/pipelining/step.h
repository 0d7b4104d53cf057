#pragma once

#include "ir/emitter.h"
#include "ir/tile.h"
#include "target/target.h"

// What pipelining knows of a sweep, on any target. A step is the leading products, which start from zero
// or have an operand that stays for the whole sweep; vector work; and the trailing products, which take what
// that made. Attention's forward step is
//
//   S = Q K^T (leads)    P = softmax(S)    O += P V (trails)
//
// so K's buffer is free again long before V's is.
namespace samebits::passes {

/// The buffers of one staged tile, which its uses take in turn.
struct Ring {
  tile::StageOp stage;
  Operation* firstReader = nullptr;
  Operation* lastReader = nullptr;
  bool onlyLeads = false; ///< No op after the leading products reads it.
  bool onlyTrails = false;
  // The choices of a lowering.
  int offset = 0;
  int bytes = 0; ///< Of one buffer.
  int depth = 1;

  /// `use` counts the tiles before this one.
  Scalar offsetFor(Scalar use) const { return use % depth * bytes + offset; }
  Value bufferFor(Scalar use) const;
};

struct Step {
  explicit Step(tile::SweepOp sweep);

  /// What the results of its products take of a lane.
  int resultRegisters() const;
  /// Gives the shares their places from byte `offset` on, and returns where they end.
  int placeShares(int offset) const;
  /// Reports that the tiles take more shared memory than there is.
  LogicalResult refuse(int bytes, const Target& target) const;

  tile::SweepOp sweep;
  SmallVector<Operation*> leading;
  SmallVector<Operation*> trailing;
  SmallVector<tile::ShareOp> shares;
  SmallVector<Ring> streamed; ///< Staged for each step.
  SmallVector<Ring> resident; ///< Staged ahead of the sweep.
};

/// Puts the kernel's code in a branch, and gives as many waves again a copy that writes nothing. Returns the
/// copy of `sweep`.
tile::SweepOp addProducers(const Target& target, tile::KernelOp kernel, tile::SweepOp sweep);

// The two lowerings. Neither moves any arithmetic, so no bit depends on what they decide.

/// Every wave fetches its part of each tile into registers, ahead of its use. Barriers guard the buffers.
LogicalResult fetchAhead(const Target& target, tile::KernelOp kernel, const Step& step);
/// Makes 16-bit products asynchronous, with their loaded operands staged. It comes before the analysis.
void issueProducts(tile::SweepOp sweep);
/// One more group of waves copies the tiles, and the others only compute. Signals guard the buffers.
LogicalResult specialiseWaves(const Target& target, tile::KernelOp kernel, const Step& step);

} // namespace samebits::passes
