#pragma once

#include "passes/tiling/plan_builder.h"

namespace samebits::passes {

/// A tensor that any thread may add terms to.
///
/// An unordered sum uses float atomics. An exact one takes two passes over the terms, and integer atomics
/// only, which commute: the first finds each element's largest term, and the second adds the terms as
/// fixed-point numbers scaled by it.
class ScatteredSum {
public:
  /// Clears the sum.
  ScatteredSum(PlanBuilder& plan, const View& result, attn::Order order);

  static int passesFor(attn::Order order) { return order == attn::Order::Exact ? 2 : 1; }
  /// Inside the kernel of pass `pass`.
  void add(int pass, ArrayRef<Scalar> indices, Scalar term, Scalar guard) const;
  /// Writes the result.
  void finish() const;

private:
  PlanBuilder* plan;
  View result;
  View sums;
  std::optional<View> peaks;
};

} // namespace samebits::passes
