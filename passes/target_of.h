#pragma once

#include "codegen/target.h"
#include "ir/module.h"

namespace samebits {

/// The module's target, or null after an error has been reported.
inline const Target* targetOf(ModuleOp module) {
  const Target* target = findTarget(targetNameOf(module));
  if (!target)
    mlir::emitError(module.getLoc()) << "there is no code generator for the target '" << targetNameOf(module)
                                     << "'";
  return target;
}

} // namespace samebits
