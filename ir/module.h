#pragma once

#include "ir/mlir.h"

namespace samebits::inline ir {

/// Adds the project's dialects, and those of MLIR that they are mixed with.
void registerDialects(mlir::DialectRegistry& registry);

/// The options of a compilation are attributes of its module, so that a dump holds all of them and no
/// pass can lose one on the way down.
void setOptions(ModuleOp module, StringRef target, bool deterministic, bool backward);
StringRef targetNameOf(ModuleOp module);
/// True unless the module says otherwise.
bool isDeterministic(ModuleOp module);
/// Whether the backward pass is compiled too.
bool hasBackward(ModuleOp module);

/// Whether `root`, or any op under it, passes the test.
bool anyIn(Operation* root, function_ref<bool(Operation*)> test);
/// Erases each op under `root` that has no effect and no live user.
void eraseDeadOps(Operation* root);

} // namespace samebits::inline ir
