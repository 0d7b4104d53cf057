#include "passes/tiling/scores.h"

#include "passes/tiling/aligned_rows.h"

namespace samebits::passes {

using attn::Variable;

static View alignedByHead(PlanBuilder& plan, const Sequences& side, Value tensor) {
  return side.byHead(AlignedRows(plan, plan.viewOf(tensor), side.positionAxis()).copyIn().view);
}

/// Shared memory may round a tile's width up to a power of two.
static SmallVector<View, 2> chunksOf(const View& view) {
  constexpr int widest = 512;
  if (*view.shape.back().constant() <= widest)
    return {view};
  Emitter& emit = view.address.emitter();
  return {view.columns(emit.i64(0), widest), view.columns(emit.i64(widest), widest)};
}

/// Where `part` starts among the columns of `whole`; -1 if it is no view of them that starts a panel.
static Scalar columnOf(const View& part, const View& whole) {
  constexpr int panelColumns = 64;
  const Scalar bytes = part.address - whole.address;
  const Scalar column = maxOf(bytes, 0) / whole.elementBytes();
  Scalar isView =
      bytes >= 0 && eq(column % panelColumns, 0) && column + paddedColumns(part) <= whole.shape.back();
  for (int axis = 0; axis + 1 < whole.rank(); ++axis)
    isView = isView && eq(part.shape[axis], whole.shape[axis]) &&
             (part.shape[axis] <= 1 || eq(part.strides[axis], whole.strides[axis]));
  return choose(isView, column, -1);
}

/// A row's maximum is taken before the exponential's multiplication, which must therefore keep the
/// order of the scores, and have a reciprocal.
static bool mustScaleEarly(Region& scoreMod, const Scale& scale) {
  return scoreMod.empty() ? !scale.isModerate() : !Dependence(scoreMod).readsAny({Variable::Product});
}

Scores::Scores(PlanBuilder& plan, const ShapingOperands& operands, Value value, Value mask, Value weighting,
               Region& scoreMod, const Scale& scale)
    : ScoreMatrix(plan, operands), query(alignedByHead(plan, queries, operands.query)),
      key(alignedByHead(plan, keys, operands.key)), value(alignedByHead(plan, keys, value)),
      element(query.element), headSize(paddedColumns(*query.shape.back().constant())),
      valueSize(paddedColumns(*this->value.shape.back().constant())), keyHeads(key.shape[1]),
      group(heads / maxOf(keyHeads, 1)), scale(scale), scalesEarly(mustScaleEarly(scoreMod, scale)),
      numerics(Numerics::of(plan.target, element, headSize, valueSize)),
      softmax(scalesEarly ? Scale(plan, 1) : scale, numerics), mask(*this, mask, plan.emit.boolean(true)),
      weighting(*this, this->mask.documents, weighting), queryChunks(chunksOf(query)),
      keyChunks(chunksOf(key)), scoreMod(scoreMod) {
  // Such are the heads of latent attention. Where no read transposes, a value wants a tile of its own:
  // gathering it from the key's is 75% slower in the model.
  if (isWide() && !element.isF32() && key.element == this->value.element &&
      (plan.target.transposesOnRead || plan.target.multipliesAsynchronously))
    valueColumnInKey = columnOf(this->value, keyChunks.front());
  plan.require(maxOf(maxOf(queries.capacity() * group, keys.capacity()), maxOf(queries.count(), heads)) <=
                   attn::maxSequenceLength,
               "attention takes at most 2^29 keys, sequences, heads, and queries of one KV head");
}

bool Scores::loadsBy(std::initializer_list<Variable> variables, function_ref<bool(attn::LoadOp)> test) const {
  const Dependence dependence(scoreMod);
  return llvm::any_of(scoreMod.getOps<attn::LoadOp>(), [&](attn::LoadOp load) {
    return llvm::all_of(variables, [&](Variable each) { return dependence.onAny(load, {each}); }) &&
           (!test || test(load));
  });
}

/// Fewer positions to a block leave fewer tiles to visit, and fewer of them partial. But heads with masks of
/// their own would visit each other's tiles, and with tables of their own would scatter each load.
Scalar Scores::spread() const {
  if (mask.keyLists)
    return mask.variesByHead() ? plan.emit.i64(1) : mask.keyLists->sharers(group);
  const bool hasTables = loadsBy({Variable::Head, Variable::KeyIndex});
  return hasTables || mask.variesByHead() ? plan.emit.i64(1) : maxOf(group, 1);
}

Scalar Scores::modified(Scalar product, const ScorePlace& place, ArrayRef<attn::LoadOp> loads,
                        ArrayRef<Scalar> loaded) const {
  const Scalar score = scalesEarly ? product * scale.value() : product;
  auto known = [&](Operation* op, ValueRange) -> std::optional<Values> {
    const auto* load = llvm::find(loads, op);
    return load == loads.end() ? std::nullopt : std::optional(Values{loaded[load - loads.begin()]});
  };
  return scoreMod.empty() ? score : evaluateAt(score, scoreMod, place, known).front();
}

Scalars Scores::evaluateAt(Scalar score, Region& region, const ScorePlace& place,
                           RegionCopy::Substitute other) const {
  return evaluate(region, place, [&](Operation* op, ValueRange x) -> std::optional<Values> {
    if (auto leaf = dyn_cast<attn::VariableOp>(op))
      switch (leaf.getVariable()) {
      case Variable::Score:
      case Variable::Product: return Values{score};
      case Variable::InverseScale: return Values{scale.into(1)};
      default: break;
      }
    return other ? other(op, x) : std::nullopt;
  });
}

} // namespace samebits::passes
