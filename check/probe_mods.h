#pragma once

#include "check/probe_graph.h"

#include <map>

namespace samebits::check {

/// The probe's tensors that its mods load.
struct ModInputs {
  TensorId place = 0;
  TensorId sizes = 0;
  std::map<TensorId, TensorId> captured;
  TensorId listed = 0;
};

/// Gives `probe` the mods, blocks and origins of `original`, which read their coordinates through `place`.
void rewriteMods(const Graph& probeGraph, const ModInputs& inputs, const AttentionNode& original,
                 AttentionNode& probe);

} // namespace samebits::check
