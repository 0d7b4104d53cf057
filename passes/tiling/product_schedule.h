#pragma once

#include "ir/attn.h"
#include "ir/emitter.h"
#include "passes/tiling/schedule.h"

// The kernels of a matrix product, among which each launch takes the cheapest. All give the same bits.
namespace samebits::passes {

/// What a launch knows of a product.
struct ProductSize {
  Scalar rows; ///< Of each group, on average.
  Scalar groups;
  Scalar columns;
  Scalar depth;
  Scalar partLength;
  int elementBytes = 0;
};

/// `tile` is the depth of a step.
struct ProductSchedule : Schedule {
  int width = 0;            ///< Of a block of the result.
  bool splitsDepth = false; ///< A workgroup takes one part of the depth.
  bool multicasts = false;  ///< Two blocks, one above the other, share the fetching of the right operand.

  /// For comparing schedules: about the bytes that the busiest compute unit fetches.
  Scalar costOf(const Target& target, const ProductSize& size) const;
};

SmallVector<ProductSchedule> productSchedules(const Target& target, attn::MatmulOp op, bool hasEpilogue);

} // namespace samebits::passes
