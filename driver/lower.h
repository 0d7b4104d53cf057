#pragma once

#include "frontend/graph.h"
#include "runtime/program.h"

#include <string>
#include <vector>

namespace samebits::inline driver {

struct LowerOptions {
  std::string target = "gfx942";
  bool deterministic = true;
  bool backward = false;
  bool asOneSource = false; ///< Least work for the toolchain, but none of it in parallel.
};

struct LoweredProgram {
  Program program;
  /// One translation unit for each Kernel::module, the costliest first. They include no header.
  std::vector<std::string> sources;
};

/// Runs the MLIR passes and prints the kernels. Thread-safe.
LoweredProgram lower(const Graph& graph, const LowerOptions& options);

/// The names that `printStage` takes, in the pipeline's order.
std::vector<std::string> stageNames();

/// The MLIR as it stands after `stage`.
std::string printStage(const Graph& graph, const LowerOptions& options, std::string_view stage);

} // namespace samebits::inline driver
