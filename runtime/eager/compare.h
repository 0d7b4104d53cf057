#pragma once

#include "runtime/eager/eager.h"

namespace samebits::inline runtime {

/// What one output or gradient should be, and how near a good kernel comes.
struct ExpectedResult {
  std::string name;
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  std::vector<double> exact; ///< From Precision::F64.
  double plainError = 0;     ///< The largest error of Precision::Plain.
  double bound = 0;          ///< 2 times plainError (gradients: 5 times), plus a rounding floor.
};

/// The outputs in the graph's order, then with `grad` the gradients. Ignores `options.precision`.
std::vector<ExpectedResult> computeReference(const Graph& graph, const TensorMap& inputs, bool grad,
                                             const EagerOptions& options = {});

struct Comparison {
  std::string name;
  bool passed = true;
  double error = 0; ///< The largest. Infinite if a NaN or an infinity is in the wrong place.
  double bound = 0;
  double plainError = 0;
  int64_t wrongCount = 0; ///< Of elements over the bound.
  int64_t elementCount = 0;
  std::vector<int64_t> worstIndex;
  double worstValue = 0;
  double worstExpected = 0;
  /// Where the wrong elements lie, as in "axis 1: 3 of 8; axis 2: 64-127 of 300". Empty if it passed.
  std::string clusters;
};

Comparison compareResult(const ExpectedResult& expected, const Tensor& result);

/// One comparison for each expected result. A missing result, or a wrong shape, is an internal error.
std::vector<Comparison> compareResults(const std::vector<ExpectedResult>& reference,
                                       const TensorMap& results);

/// One line: the error and the bound, and for a failure the worst element and the clusters.
std::string describe(const Comparison& comparison);

} // namespace samebits::inline runtime
