#pragma once

#include "frontend/graph.h"
#include "runtime/tensor.h"

namespace samebits::inline runtime {

struct MadeUpOptions {
  /// Overrides the graph's `sizes`. An unknown name, or one that a given tensor contradicts, is bad input.
  std::map<std::string, int64_t, std::less<>> sizes;
  uint64_t seed = 0;
  /// Also makes up `grad_X` for each float output X that lacks one. Otherwise an absent one counts as zero.
  bool gradients = false;
};

/// `given`, plus a made-up tensor for each input that it lacks. The bits are the same on any machine.
/// The result has passed bindSizes and checkSequenceTables.
TensorMap completeInputs(const Graph& graph, TensorMap given, const MadeUpOptions& options);

/// A line for each tensor that is neither an input nor the gradient of an output, with a likely spelling.
std::vector<std::string> describeUnusedTensors(const Graph& graph, const TensorMap& given);

} // namespace samebits::inline runtime
