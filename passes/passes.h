#pragma once

#include "ir/mlir.h"

// Each pass rewrites a module in place, and reports a failure as a diagnostic. pipeline.cpp names and
// orders them.
namespace samebits::passes {

LogicalResult analyseMasks(ModuleOp module);
LogicalResult splitValues(ModuleOp module);
LogicalResult differentiate(ModuleOp module);
LogicalResult fuseMaps(ModuleOp module);
LogicalResult orderReductions(ModuleOp module);
LogicalResult splitDistances(ModuleOp module);
LogicalResult expandMath(ModuleOp module);
LogicalResult narrowIntegers(ModuleOp module);

LogicalResult tileGraph(ModuleOp module);
LogicalResult dealWork(ModuleOp module);
LogicalResult outlineKernels(ModuleOp module);
LogicalResult planMemory(ModuleOp module);

LogicalResult foldBlocks(ModuleOp module);
LogicalResult assignLayouts(ModuleOp module);
LogicalResult coalesceRows(ModuleOp module);
LogicalResult pipelineSweeps(ModuleOp module);
LogicalResult lowerToWaves(ModuleOp module);
LogicalResult hideLowWords(ModuleOp module);
LogicalResult interleave(ModuleOp module);

/// Each of its errors starts with `notDeterministic`.
LogicalResult verifyOrder(ModuleOp module);

inline constexpr std::string_view notDeterministic = "not deterministic: ";

} // namespace samebits::passes
