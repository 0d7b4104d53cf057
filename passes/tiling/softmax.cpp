#include "passes/tiling/softmax.h"

#include "ir/wave.h"

#include <numbers>

namespace samebits::passes {

Scalar Softmax::factor() const {
  return unit.times(std::numbers::log2e);
}

Scalar Softmax::distanceOf(double exponent) const {
  return unit.into(exponent / std::numbers::log2e);
}

Softmax::Base Softmax::baseOf(Scalar reference) const {
  const Scalar offset = reference * factor();
  const Scalar isModerate = absOf(offset) < numerics.largestOffset;
  return {choose(isModerate || eq(reference, -INFINITY), 0, reference), choose(isModerate, offset, 0)};
}

Scalar Softmax::exponent(Scalar shiftedScore, Scalar offset) const {
  return multiplyAdd(shiftedScore, factor(), -offset);
}

Scalar Softmax::weight(Scalar shiftedScore, Scalar offset) const {
  return offset.emitter().emit<wave::Exp2Op>(exponent(shiftedScore, offset));
}

Scalar Softmax::outgrows(Scalar score, Scalar reference) const {
  return score - reference > distanceOf(numerics.headroom);
}

Scalar Softmax::alarmOf(Scalar reference) const {
  // A little low, since the sum rounds.
  return choose(eq(baseOf(reference).shift, 0), reference + distanceOf(numerics.headroom - 0.01), -INFINITY);
}

Scalar Softmax::rescaling(Scalar from, Scalar to) const {
  const Base before = baseOf(from);
  const Base after = baseOf(to);
  const Scalar ratio = weight(before.shift - after.shift, after.offset - before.offset);
  return choose(eq(from, to), 1, choose(eq(from, -INFINITY), 0, ratio));
}

Softmax::Merged Softmax::merge(Scalar earlierReference, Scalar earlierSum, Scalar laterReference,
                               Scalar laterSum) const {
  const Scalar laterWins = laterReference > earlierReference;
  const Scalar reference = choose(laterWins, laterReference, earlierReference);
  const Scalar ratio = rescaling(choose(laterWins, earlierReference, laterReference), reference);
  const Scalar earlier = choose(laterWins, ratio, 1);
  const Scalar later = choose(laterWins, 1, ratio);
  return {reference, mergeValues(earlierSum, earlier, laterSum, later), earlier, later};
}

Scalar Softmax::mergeValues(Scalar earlier, Scalar earlierWeight, Scalar later, Scalar laterWeight) {
  return multiplyAdd(later, laterWeight, earlier * earlierWeight);
}

Softmax::Finished Softmax::finish(Scalar reference, Scalar sum, Scalar sink) const {
  Emitter& emit = sum.emitter();
  Merged row{reference, sum, emit.f32(1)};
  if (sink.isSet()) {
    // Dividing by the unit must not make a finite sink infinite.
    const Scalar score = choose(absOf(sink) < INFINITY,
                                minOf(maxOf(sink / unit.value(), -0x1.fffffep127), 0x1.fffffep127), sink);
    const Base own = baseOf(score);
    row = merge(reference, sum, score, weight(score - own.shift, own.offset));
  }
  const Base base = baseOf(row.reference);
  const Scalar isEmpty = eq(row.sum, 0);
  const Scalar logarithm = base.offset + emit.emit<wave::Log2Op>(row.sum);
  return {choose(isEmpty, 0, row.earlierWeight / row.sum),
          multiplyAdd(logarithm, std::numbers::ln2, base.shift * unit.value()),
          {base.shift, choose(isEmpty, INFINITY, logarithm)}};
}

} // namespace samebits::passes
