#pragma once

#include "ir/mlir.h"
#include "target/target.h"

namespace samebits::passes {

/// The matrix instructions after which the result of one, or of a load, can be read without a stall.
inline constexpr int resultLatency = 3;

/// The body of a loop of matrix instructions, with its loads, stores, barriers and branches dealt to the gaps
/// between them. Gap n comes before instruction n, and one more follows the last.
struct Gaps {
  /// Replaces `original` by a loop in which each step issues the first loads of the next.
  Gaps(const IssueCosts& costs, scf::ForOp original);

  scf::ForOp loop;
  SmallVector<Operation*> products;
  SmallVector<SmallVector<Operation*>> events;
};

bool isSharedLoad(Operation* op);
/// Whether `op` may go anywhere between its operands and its users.
bool isArithmetic(Operation* op);

} // namespace samebits::passes
