#pragma once

#include "frontend/expr.h"

namespace samebits {

/// A sum that has left a map's expression, to be computed once for each index that it depends on.
struct LongSum {
  std::vector<int> axes; ///< Those of the map that it depends on.
  int64_t length = 0;
  /// Its indices are `axes`, numbered from 0, and then the counter.
  Expr term;
};

struct SplitExpr {
  std::vector<LongSum> sums; ///< A term may load the sums before it.
  Expr rest;
};

/// The reader unrolls reductions. Left so, a norm over N columns would take N times the code and N times the
/// work that it needs. This finds the long float sums of a map of rank `rank` again, and has the rest load
/// sum n as tensor `firstTensor + n`.
SplitExpr splitLongSums(const Expr& expr, int rank, int firstTensor);

} // namespace samebits
