#pragma once

#include "passes/tiling/plan_builder.h"

namespace samebits::passes {

/// Puts blocks of work heaviest first, where only the device can tell their weights. A heavy block leaves the
/// GPU idle only if it starts late, so just the last few hundred are sorted.
class WorkOrder {
public:
  /// Leaves them as they are.
  WorkOrder() = default;
  /// Adds the launches that sort, if `needed`. A whole wave runs `weigh` on a block's number.
  WorkOrder(PlanBuilder& plan, Scalar blocks, Scalar needed, function_ref<Scalar(Scalar)> weigh);

  /// In a kernel: the number of the block that has this place in the order.
  Scalar at(Scalar place) const;

private:
  Scalar firstSorted;
  View sorted;
};

} // namespace samebits::passes
