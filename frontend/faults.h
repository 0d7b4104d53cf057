#pragma once

#include "frontend/graph.h"

namespace samebits::inline frontend {

/// Where the mods of a node read out of range or divide an integer by zero, in a way that reaches a result.
/// Both expressions have the names of a mask.
struct Faults {
  Expr happens; ///< Gives a Bool.
  Expr cause;   ///< Gives an index into `messages`.
  std::vector<std::string> messages;
  /// If false, the last head has every fault that another has.
  bool differByHead = false;
};

/// Nothing if the node does not check its bounds, or its mods cannot fault.
std::optional<Faults> faultsOf(const Graph& graph, const AttentionNode& node);

} // namespace samebits::inline frontend
