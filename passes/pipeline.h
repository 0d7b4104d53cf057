#pragma once

#include "ir/mlir.h"

#include <mlir/Pass/PassManager.h>

namespace samebits::passes {

/// The names of the stages of a compilation, in order. The first is the graph as it was imported.
SmallVector<StringRef> pipelineStages();

/// Adds the passes up to and including the stage `last`.
void buildPipeline(mlir::OpPassManager& manager, bool backward, StringRef last);

/// Makes each pass, and the whole pipeline, available by name.
void registerPasses();

} // namespace samebits::passes
