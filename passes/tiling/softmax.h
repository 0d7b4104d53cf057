#pragma once

#include "passes/tiling/numerics.h"
#include "passes/tiling/scale.h"

namespace samebits::passes {

/// The online softmax of one row. Prefill, decoding and the backward pass all take their arithmetic
/// from here, which is why they agree to the bit. docs/numerics.md describes it.
///
/// Weights are relative to a reference: a score that the row has had, or -inf while it has had none.
class Softmax {
public:
  /// A score times `unit` is a logit.
  Softmax(const Scale& unit, const Numerics& numerics) : unit(unit), numerics(numerics) {}

  /// A weight is 2^((score - shift) * factor - offset). The shift is zero unless the reference is so
  /// large that `offset` could not hold it exactly enough; then the offset is zero.
  struct Base {
    Scalar shift;
    Scalar offset;
  };

  struct Merged {
    Scalar reference;
    Scalar sum;
    Scalar earlierWeight;
    Scalar laterWeight;
  };

  struct Finished {
    Scalar factor; ///< For the weighted sum of values.
    Scalar lse;
    Base base; ///< Gives normalised weights. The offset of an empty row is +inf.
  };

  Base baseOf(Scalar reference) const;
  Scalar exponent(Scalar shiftedScore, Scalar offset) const;
  Scalar weight(Scalar shiftedScore, Scalar offset) const;
  /// Whether a score is too far above the reference to keep it.
  Scalar outgrows(Scalar score, Scalar reference) const;
  /// A bound that a score passes if it outgrows the reference, or has to be shifted.
  Scalar alarmOf(Scalar reference) const;
  /// Weights that sum to less than this have no score among them that outgrows their reference.
  double safeSum() const { return std::exp2(numerics.headroom - 0.5); }
  /// What weights must be multiplied by when the reference rises from `from` to `to`.
  Scalar rescaling(Scalar from, Scalar to) const;

  Merged merge(Scalar earlierReference, Scalar earlierSum, Scalar laterReference, Scalar laterSum) const;
  static Scalar mergeValues(Scalar earlier, Scalar earlierWeight, Scalar later, Scalar laterWeight);
  /// `sink` is a logit, or not set.
  Finished finish(Scalar reference, Scalar sum, Scalar sink) const;
  /// Also turns -0 into +0, so that it cannot matter whether a tile of zero weights was added.
  static Scalar scaleResult(Scalar sum, Operand factor) { return multiplyAdd(sum, factor, 0); }

private:
  Scalar factor() const;
  /// How far a score lies above the reference when its weight is 2 to this power.
  Scalar distanceOf(double exponent) const;

  Scale unit;
  Numerics numerics;
};

} // namespace samebits::passes
