#pragma once

#include "passes/tiling/plan_builder.h"

namespace samebits::passes {

/// A literal, or an input on the host. What kernels need of it is worked out in f64 and rounded once, by the
/// compiler or by the plan, so the two give the same bits.
class Scale {
public:
  Scale(PlanBuilder& plan, double literal, Value input = {});

  /// Whether kernels may leave it to the exponential.
  bool isModerate() const { return attn::isModerateScale(literal); }
  Scalar value() const { return times(1); }
  Scalar times(double factor) const;
  /// `dividend` over the scale.
  Scalar into(double dividend) const;

private:
  Scalar fromHost(tile::HostValue kind, double factor) const;

  PlanBuilder* plan;
  double literal;
  attn::InputOp input;
};

} // namespace samebits::passes
