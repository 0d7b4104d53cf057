#pragma once

#include "frontend/graph.h"
#include "runtime/tensor.h"

#include <span>

namespace samebits::inline runtime {

/// Proves from the sizes of a launch that an attention's mods cannot fault, as it can for most. The kernel
/// that looks for faults then need not run.
class FaultProof {
public:
  FaultProof(const Graph& graph, const Node& node);

  /// `tensors` is in the order of Graph::tensors. Allocates only for a very long mod.
  bool holds(const Graph& graph, std::span<const int64_t> sizes,
             std::span<const TensorView* const> tensors) const;

private:
  std::optional<Expr> happens;
  /// For each ModVariable but the score: the extents whose product bounds it.
  std::array<std::vector<Dim>, 7> extents;
  bool hasExactLengths = false;
};

} // namespace samebits::inline runtime
