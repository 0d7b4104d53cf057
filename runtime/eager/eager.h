#pragma once

#include "frontend/graph.h"
#include "runtime/tensor.h"

#include <functional>

namespace samebits::inline runtime {

enum class Precision : uint8_t {
  F32,   ///< The fallback: f32 arithmetic, with each node's results rounded to their type.
  F64,   ///< The reference: f64 arithmetic, with nothing rounded between nodes.
  Plain, ///< The yardstick for errors: F32, also rounding scores and weights as unfused attention does.
};

/// How many keys the rows of one attention node keep.
struct KeptKeys {
  std::string out; ///< Names the node.
  int64_t rows = 0;
  int64_t least = INT64_MAX;
  int64_t most = 0;
  int64_t total = 0;
  int64_t longest = 0; ///< The keys of the longest sequence.
  int64_t reach = 0;   ///< One past the last key that any row keeps.
};

struct EagerOptions {
  Precision precision = Precision::F32;
  int threads = 0; ///< 0 takes every core that the process may use. The bits do not depend on it.
  /// Called on the caller's thread with the fraction done. An exception from it stops the run.
  std::function<void(double)> progress;
  /// Called once for each place in the graph where a load out of range, or a zero divisor, reached a
  /// kept position. Looking for them takes time, so leave it empty unless they are wanted.
  std::function<void(const std::string&)> warn;
  std::function<void(const KeptKeys&)> countKeys;
};

/// Reads the inputs and writes the outputs, all strided views of host memory, found by name.
/// Like all that follow, it first checks shapes and sequence tables.
void runEagerForward(const Graph& graph, const ViewMap& tensors, const EagerOptions& options = {});

/// Reads the inputs and `grad_X` of outputs (an absent one is zero), and writes `grad_X` of each input
/// that wants one. It repeats the forward pass, so it needs neither outputs nor saved state.
void runEagerBackward(const Graph& graph, const ViewMap& tensors, const EagerOptions& options = {});

/// The outputs and, with `grad`, the gradients of the inputs.
TensorMap runEager(const Graph& graph, const TensorMap& inputs, bool grad, const EagerOptions& options = {});

/// The same in Precision::F64, in row-major order, without the last rounding to the results' types.
using UnroundedResults = std::map<std::string, std::vector<double>, std::less<>>;
UnroundedResults runEagerUnrounded(const Graph& graph, const TensorMap& inputs, bool grad,
                                   const EagerOptions& options = {});

} // namespace samebits::inline runtime
