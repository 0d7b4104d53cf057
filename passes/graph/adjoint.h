#pragma once

#include "ir/regions.h"

// Reverse-mode differentiation of one region.
namespace samebits::passes {

/// The gradient that reaches a value. Where `live` is false it counts as zero, even if it is NaN: a
/// selection has cut the value off from the result.
struct Adjoint {
  Scalar gradient;
  Scalar live;

  /// The gradient, with a real zero where it is not live.
  Scalar settled() const { return choose(live, gradient, 0); }
};

/// Emits the gradients of the leaves of `region`, whose result has the gradient `seed`. `copy` is the
/// region's own computation, already emitted. `onLeaf` gets each load and variable that is reached, and
/// its gradient in f32.
void emitAdjoints(Region& region, RegionCopy& copy, const Adjoint& seed,
                  function_ref<void(Operation* leaf, const Adjoint&)> onLeaf);

/// Leaves the value of each `attn.with_gradient`, so that it changes no bit of a forward pass.
LogicalResult dropGradientPaths(ModuleOp module);

} // namespace samebits::passes
