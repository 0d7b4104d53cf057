// The graphs that `qualify` runs. No sequence is longer than `length`.
#pragma once

#include "runtime/made_up.h"

namespace samebits::cli {

struct QualifyCase {
  std::string name;
  std::string text; ///< Of a graph file, with its sizes.
  bool grad = true;
  /// What one forward pass does, for those that are timed. Decoding is counted in bytes.
  double flop = 0;
  double bytes = 0;

  Graph graph() const;
  TensorMap inputs() const;
};

/// Small enough for eager in f64, and long enough for two segments.
std::vector<QualifyCase> checkedCases(int64_t length);
std::vector<QualifyCase> timedCases(int64_t length);
/// Fills a GPU for about a millisecond.
QualifyCase loadCase(int64_t length);

} // namespace samebits::cli
