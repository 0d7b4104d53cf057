#pragma once

#include "passes/tiling/origins.h"

namespace samebits::passes {

/// What happens to the weights after the softmax has summed them: dropout, and a factor for each key head.
///
/// Each query has a generator of three words, which the forward pass saves with its state. It gives any key's
/// number at once, so no tiling can change the mask. docs/numerics.md defines it.
class Weighting {
public:
  /// `weighting` may be null.
  Weighting(const ScoreMatrix& matrix, const Origins& origins, Value weighting)
      : matrix(matrix), origins(origins),
        op(weighting ? weighting.getDefiningOp<attn::WeightingOp>() : nullptr) {}

  bool exists() const { return static_cast<bool>(op); }
  bool drops() const { return op && !op.getSeed().empty(); }

  /// `x` times the factor of the head at `place`.
  Scalar scaled(Scalar x, const ScorePlace& place) const;
  /// For a query that exists. The words are given as the bits of f32s.
  Scalars generatorOf(const ScorePlace& place) const;
  /// `tile`, with zero at the dropped keys. Their `positions` may count along the list of `corner`.
  Value drop(Tiles& tiles, Value tile, const ScorePlace& corner, Value positions, ValueRange generator) const;
  /// The gradients of the softmax's weights less their rows' deltas, from those of the weights that met the
  /// values, once they are dropped.
  Value differences(Tiles& tiles, Value gradients, Value deltas, const ScorePlace& corner) const;

private:
  const ScoreMatrix& matrix;
  const Origins& origins;
  mutable attn::WeightingOp op;
};

} // namespace samebits::passes
