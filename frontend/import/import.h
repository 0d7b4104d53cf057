#pragma once

#include "frontend/graph.h"
#include "ir/mlir.h"

namespace samebits::inline frontend {

/// The graph as a module of the `attn` dialect. Ops carry their places in the graph file, and none of
/// the user's names.
mlir::OwningOpRef<ModuleOp> importGraph(const Graph& graph, mlir::MLIRContext& context);

} // namespace samebits::inline frontend
