#pragma once

#include "frontend/expr.h"

#include <map>

namespace samebits::inline frontend {

/// A shorter sum is cheaper unrolled than in a launch of its own.
inline constexpr int64_t shortestLongSum = 32;

/// An unrolled sum as it was written. Its counter is the index after the map's last.
struct SumLoop {
  int term = 0;
  int64_t length = 0;
};

/// Takes the sums that `loops` describes out of the expression that gives `result`. Unrolled, a norm over N
/// columns would take N times the code and N times the work that it needs.
SplitExpr splitLongSums(std::vector<ExprNode> nodes, int result, const std::map<int, SumLoop>& loops,
                        int rank);

} // namespace samebits::inline frontend
