#include "passes/tiling/weighting.h"

namespace samebits::passes {

namespace {

enum Word { Addend, Multiplier, Origin };

Scalar mixed(Scalar key, Scalar origin) {
  constexpr auto step = static_cast<int32_t>(0x9e3779b9);
  const Scalar counter = key * step - origin * step;
  return counter ^ shiftRightUnsigned(counter, 16);
}

/// One step of SplitMix64.
Scalar scrambled(Scalar bits) {
  bits = bits + 0x9e3779b97f4a7c15;
  bits = (bits ^ shiftRightUnsigned(bits, 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ shiftRightUnsigned(bits, 27)) * 0x94d049bb133111eb;
  return bits ^ shiftRightUnsigned(bits, 31);
}

} // namespace

Scalar Weighting::scaled(Scalar x, const ScorePlace& place) const {
  return op ? x * matrix.evaluate(op.getFactor(), place)[0] : x;
}

Scalars Weighting::generatorOf(const ScorePlace& place) const {
  const Scalar origin = origins.documentStart(place);
  const Scalar bits = scrambled(scrambled(matrix.evaluate(op.getSeed(), place)[0]) +
                                matrix.evaluate(op.getPosition(), place)[0] - origin);
  const Type word = matrix.plan.emit.getF32Type();
  return {bits.i32().bitcast(word), (bits >> 32).i32().bitcast(word), origin.i32().bitcast(word)};
}

Value Weighting::drop(Tiles& tiles, Value tile, const ScorePlace& corner, Value positions,
                      ValueRange generator) const {
  if (!drops())
    return tile;
  Emitter& emit = matrix.plan.emit;
  const Scalar threshold = matrix.evaluate(op.getThreshold(), {})[0].i32();
  const Scalar origin = origins.varyByRow()
                            ? Scalar()
                            : origins.documentStart(corner.movedTo(attn::Side::Query, emit.i32(0))).i32();
  // With one origin for all, a key's hash serves each query that a lane has, which may be only one.
  const Target& target = matrix.plan.target;
  const bool sharesHashes = origin.isSet() && (corner.columns == attn::Side::Query ||
                                               target.rowsPerWave * target.lanesPerRow > target.waveSize);
  Values inputs{tile, positions};
  llvm::append_range(inputs, generator.drop_back(origin.isSet() ? 1 : 0));
  return tiles.map(inputs, [&](ArrayRef<Scalar> x) {
    auto word = [&](Word index) { return x[2 + index].bitcast(emit.getI32Type()); };
    const Scalar key = corner.keys.list ? corner.keys.list->keyAt(x[1]) : x[1];
    const Scalar y = mixed(key, origin.isSet() ? origin : word(Origin));
    const Scalar a = word(Multiplier);
    const Scalar number = (sharesHashes ? y * (y * 2 + 1) * a : (y * (a * 2) + a) * y) + word(Addend);
    return choose(emit.emit<arith::CmpIOp>(arith::CmpIPredicate::uge, number, threshold), x[0], 0);
  });
}

Value Weighting::differences(Tiles& tiles, Value gradients, Value deltas, const ScorePlace& corner) const {
  const Scalar factor = scaled(matrix.plan.emit.f32(1), corner);
  return tiles.map({gradients, deltas},
                   [&](ArrayRef<Scalar> x) { return op ? multiplyAdd(x[0], factor, -x[1]) : x[0] - x[1]; });
}

} // namespace samebits::passes
