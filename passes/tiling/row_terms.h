#pragma once

#include "passes/tiling/plan_builder.h"

namespace samebits::passes {

/// Gathers what the backward kernels need of each query into one aligned record.
class RowTerms {
public:
  /// `alignedGradient` is that of `out`, by head, if the caller has it already.
  RowTerms(PlanBuilder& plan, attn::RowTermsOp op, const View* alignedGradient = nullptr);

  /// In a kernel of its own.
  void launch() const;
  /// In a kernel: the record of the query at `row`, which is also stored if `writes`. `dot` is the
  /// `tile.dot` of `out` and its gradient, which cancels exactly against the weight's gradient of a row's
  /// only key.
  Scalars gather(ArrayRef<Scalar> row, Scalar dot, Scalar writes) const;

  View out;

private:
  PlanBuilder& plan;
  View outGradient;
  View state;
  View terms;
  std::optional<View> lseGradient;
};

} // namespace samebits::passes
