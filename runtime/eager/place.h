#pragma once

#include "runtime/eager/sequences.h"

namespace samebits::eager {

/// Evaluates integer expressions along one head of one sequence.
struct Place {
  const Frame& frame;
  const Sequences& sequences;
  int64_t batch = 0;
  int64_t head = 0;

  std::vector<int64_t> along(ModVariable side, const Expr& expr) const;
  /// Zeros if there is no expression.
  std::vector<int64_t> byQuery(const std::optional<Expr>& expr) const;
  /// `forTiles`, an id whose first run is one position long counts as scattered, and has no start.
  std::vector<int64_t> originsOfQueries(const Origins& origins, bool forTiles) const;
};

} // namespace samebits::eager
