#pragma once

#include "frontend/expr.h"
#include "ir/emitter.h"

namespace samebits::inline frontend {

/// Fills `region` with `expr`. No op in it is undefined for any operand: each division, shift, cast and
/// load comes with the guard that gives it the language's meaning.
void importExpr(Emitter& emit, Region& region, const Expr& expr, StringRef file, ArrayRef<Value> tensors,
                ArrayRef<Value> sums = {});

} // namespace samebits::inline frontend
