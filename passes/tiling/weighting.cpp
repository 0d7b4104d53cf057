#include "passes/tiling/weighting.h"

namespace samebits::passes {

static constexpr auto keyStep = static_cast<int32_t>(0x9e3779b9);

/// One step of SplitMix64.
static Scalar scrambled(Scalar bits) {
  bits = bits + 0x9e3779b97f4a7c15;
  bits = (bits ^ shiftRightUnsigned(bits, 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ shiftRightUnsigned(bits, 27)) * 0x94d049bb133111eb;
  return bits ^ shiftRightUnsigned(bits, 31);
}

Scalar Weighting::scaled(Scalar x, const ScorePlace& place) const {
  return op ? x * matrix.evaluate(op.getFactor(), place)[0] : x;
}

Scalars Weighting::generatorOf(const ScorePlace& place) const {
  const Scalar origin = origins.documentStart(place);
  const Scalar bits = scrambled(scrambled(matrix.evaluate(op.getSeed(), place)[0]) +
                                matrix.evaluate(op.getPosition(), place)[0] - origin);
  const Type word = matrix.plan.emit.getF32Type();
  return {(bits.i32() - origin.i32() * keyStep).bitcast(word), ((bits >> 32).i32() | 1).bitcast(word)};
}

Value Weighting::drop(Tiles& tiles, Value tile, Value keys, ValueRange generator) const {
  if (!drops())
    return tile;
  Emitter& emit = matrix.plan.emit;
  const Scalar threshold = matrix.evaluate(op.getThreshold(), {})[0].i32();
  return tiles.map({tile, keys, generator[0], generator[1]}, [&](ArrayRef<Scalar> x) {
    const Scalar counter = x[1] * keyStep + x[2].bitcast(emit.getI32Type());
    const Scalar number = (counter ^ shiftRightUnsigned(counter, 16)) * x[3].bitcast(emit.getI32Type());
    return choose(emit.emit<arith::CmpIOp>(arith::CmpIPredicate::uge, number, threshold), x[0], 0);
  });
}

Value Weighting::drop(Tiles& tiles, Value tile, const ScorePlace& corner, Value positions,
                      ValueRange generator) const {
  if (drops() && corner.keys.list)
    positions = tiles.map(positions, [&](ArrayRef<Scalar> x) { return corner.keys.list->keyAt(x[0]); });
  return drop(tiles, tile, positions, generator);
}

Value Weighting::backpropagate(Tiles& tiles, Value gradients, const ScorePlace& corner, Value keys,
                               ValueRange generator) const {
  if (!op)
    return gradients;
  const Scalar factor = matrix.evaluate(op.getFactor(), corner)[0];
  return drop(tiles, tiles.map(gradients, [&](ArrayRef<Scalar> x) { return x[0] * factor; }), corner, keys,
              generator);
}

} // namespace samebits::passes
