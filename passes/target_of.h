#pragma once

#include "ir/module.h"
#include "target/target.h"

namespace samebits::passes {

/// The module's target, or null after an error has been reported.
inline const Target* targetOf(ModuleOp module) {
  const Target* target = findTarget(targetNameOf(module));
  if (!target)
    mlir::emitError(module.getLoc()) << "there is no code generator for the target '" << targetNameOf(module)
                                     << "'";
  return target;
}

} // namespace samebits::passes
