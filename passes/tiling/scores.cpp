#include "passes/tiling/scores.h"

#include "ir/layout.h"
#include "passes/tiling/aligned_rows.h"

namespace samebits {

using attn::Variable;

Scores::Scores(PlanBuilder& plan, attn::AttentionOp op) : plan(plan) {
  std::optional<Sequences> pagedKeys;
  if (op.getPageTable())
    pagedKeys = Sequences::paged(plan.viewOf(op.getPageTable()), plan.viewOf(op.getKeyLengths()),
                                 plan.viewOf(op.getKey()));
  initialize(op, pagedKeys, pagedKeys ? Values{op.getPageTable(), op.getKeyLengths()} : Values());
}

Scores::Scores(PlanBuilder& plan, attn::AttentionGradOp op) : plan(plan) {
  initialize(op, std::nullopt, {});
}

template <typename Op> void Scores::initialize(Op op, std::optional<Sequences> pagedKeys, ValueRange paging) {
  const View storedQuery = plan.viewOf(op.getQuery());
  auto sequences = [&](Value offsets, const View& stored) {
    return offsets ? Sequences::packed(plan.viewOf(offsets), stored.shape[0])
                   : Sequences::dense(storedQuery.shape[0], stored.shape[2]);
  };
  queries = sequences(op.getQueryOffsets(), storedQuery);
  keys = pagedKeys ? *pagedKeys : sequences(op.getKeyOffsets(), plan.viewOf(op.getKey()));

  auto operand = [&](const Sequences& side, Value tensor) {
    return side.byHead(AlignedRows(plan, plan.viewOf(tensor), side.positionAxis()).copyIn().view);
  };
  query = operand(queries, op.getQuery());
  key = operand(keys, op.getKey());
  value = operand(keys, op.getValue());
  element = query.element;
  headSize = paddedColumns(*query.shape.back().constant());
  valueSize = paddedColumns(*value.shape.back().constant());
  scale = op.getScale().convertToFloat();
  heads = query.shape[1];
  keyHeads = key.shape[1];
  group = heads / maxOf(keyHeads, 1);
  plan.require(maxOf(maxOf(queries.capacity() * group, keys.capacity()), maxOf(queries.count(), heads)) <=
                   attn::maxSequenceLength,
               "attention takes at most 2^29 keys, sequences, heads, and queries of one KV head");

  scoreMod = &op.getScoreMod();
  mask = op.getMask() ? op.getMask().template getDefiningOp<attn::MaskOp>() : attn::MaskOp();
  Values operands{op.getQuery(), op.getKey(), op.getQueryOffsets(), op.getKeyOffsets()};
  llvm::append_range(operands, paging);
  for (const attn::Side side : {attn::Side::Query, attn::Side::Key})
    if (mask && !mask.getSummary(side).empty())
      summarise(side, operands);
}

bool Scores::maskVariesByHead() const {
  return mask && Dependence(attn::MaskOp(mask).getKeep()).readsAny({Variable::Head});
}

/// Fewer positions to a block leave fewer tiles to visit, and fewer of them partial. But heads with masks of
/// their own would visit each other's tiles, and with tables of their own would scatter each load.
Scalar Scores::spread() const {
  const Dependence dependence(*scoreMod);
  const bool hasTables = llvm::any_of(scoreMod->getOps<attn::LoadOp>(), [&](attn::LoadOp load) {
    return dependence.onAny(load, {Variable::Head}) && dependence.onAny(load, {Variable::KeyIndex});
  });
  return hasTables || maskVariesByHead() ? plan.emit.i64(1) : maxOf(group, 1);
}

/// A row's maximum is taken before the exponential's multiplication, which must therefore keep the
/// order of the scores, and have a reciprocal.
bool Scores::scalesEarly() const {
  if (scoreMod->empty())
    return !attn::isModerateScale(scale);
  return !Dependence(*scoreMod).readsAny({Variable::Product});
}

Scalar Scores::modified(Scalar product, const ScorePlace& place) {
  if (scoreMod->empty())
    return scalesEarly() ? product * scale : product;
  return evaluate(*scoreMod, place, scalesEarly() ? product * scale : product).front();
}

Scalar Scores::keeps(const ScorePlace& place) {
  return mask ? evaluate(mask.getKeep(), place, {}).front() : plan.emit.boolean(true);
}

Scalars Scores::evaluate(Region& region, const ScorePlace& place, Scalar score,
                         RegionCopy::Substitute other) {
  auto inLane = [&](attn::Side side, Scalar index) {
    const int bits = side == place.columns ? combine(plan.target.elementBases, ~0U).column : 0;
    return Values{(index & bits).unsignedI64()};
  };
  return plan.evaluate(region, [&](Operation* op, ValueRange operands) -> std::optional<Values> {
    if (auto leaf = dyn_cast<attn::VariableOp>(op))
      switch (leaf.getVariable()) {
      case Variable::Score:
      case Variable::Product: return Values{score};
      case Variable::QueryInLane: return inLane(attn::Side::Query, place.query);
      case Variable::KeyInLane: return inLane(attn::Side::Key, place.key);
      case Variable::Batch: return Values{place.queries.batch.unsignedI64()};
      case Variable::Head: return Values{place.head.unsignedI64()};
      case Variable::QueryIndex: return Values{place.query.unsignedI64()};
      case Variable::KeyIndex: return Values{place.key.unsignedI64()};
      case Variable::QueryLength: return Values{place.queries.length.unsignedI64()};
      case Variable::KeyLength: return Values{place.keys.length.unsignedI64()};
      default: break;
      }
    return other ? other(op, operands) : std::nullopt;
  });
}

} // namespace samebits
