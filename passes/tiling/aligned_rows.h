#pragma once

#include "passes/tiling/plan_builder.h"

// Matrix kernels move whole 16-byte pieces of rows. A tensor whose strides, address or row length do not
// allow that is copied to or from a padded one in the workspace. The plan decides at each launch, so no
// kernel depends on a layout, and the bits do not either.
namespace samebits::passes {

/// The widest distance between rows that a `tile.stage` can span, in bytes.
inline constexpr int64_t maxPitch = int64_t{1} << 23;

class AlignedRows {
public:
  enum Axes {
    AsGiven,
    Flattened, ///< As a matrix, whose rows are all the axes but the last.
  };

  /// `rowAxis` is the axis along which a kernel stages rows, or -1.
  AlignedRows(PlanBuilder& plan, const View& given, int rowAxis, Axes axes = AsGiven);

  /// Makes `view` hold the given tensor.
  AlignedRows& copyIn();
  /// Makes the given tensor hold what was written to `view`.
  void copyOut();

  View view;

private:
  PlanBuilder& plan;
  View given;
  View padded;
  Scalar needsCopy;
};

} // namespace samebits::passes
