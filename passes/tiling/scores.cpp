#include "passes/tiling/scores.h"

#include "passes/tiling/aligned_rows.h"

namespace samebits {

using attn::Variable;

Scores::Scores(PlanBuilder& plan, attn::AttentionOp op) : plan(plan) {
  std::optional<Sequences> pagedKeys;
  if (op.getPageTable())
    pagedKeys = Sequences::paged(plan.viewOf(op.getPageTable()), plan.viewOf(op.getKeyLengths()),
                                 plan.viewOf(op.getKey()));
  initialize(op, pagedKeys);
}

Scores::Scores(PlanBuilder& plan, attn::AttentionGradOp op) : plan(plan) {
  initialize(op, std::nullopt);
}

template <typename Op> void Scores::initialize(Op op, std::optional<Sequences> pagedKeys) {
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
  plan.require(maxOf(maxOf(queries.capacity(), keys.capacity()), maxOf(queries.count(), heads)) <=
                   attn::maxSequenceLength,
               "attention takes at most 2^29 queries, keys, sequences and heads");

  scoreMod = &op.getScoreMod();
  mask = op.getMask() ? op.getMask().template getDefiningOp<attn::MaskOp>() : attn::MaskOp();
  for (const attn::Side side : {attn::Side::Query, attn::Side::Key})
    if (mask && !mask.getSummary(side).empty())
      summarise(side);
}

/// The key head varies fastest: workgroups are dealt to the chiplets in turn, so each cache then serves few
/// key heads. Late blocks come first, since under a causal mask they take longest.
QueryWork Scores::queryWorkOf(Scalar workgroup, int rows) const {
  const Scalar one = plan.emit.i64(1);
  const Scalar keyHead = workgroup % keyHeads.i32();
  const Scalar member = workgroup / keyHeads.i32() % group.i32();
  const Scalar number = queries.blockCount(rows, one).i32() - 1 - workgroup / heads.i32();
  return {queries.locate(number, rows, one), keyHead * group.i32() + member, keyHead};
}

/// A row's maximum is taken before the exponential's multiplication, which must therefore keep the
/// order of the scores, and have a reciprocal.
bool Scores::scalesEarly() const {
  return !scoreMod->empty() || !(scale > 0x1p-20 && scale < 0x1p20);
}

Scalar Scores::modified(Scalar product, const ScorePlace& place) {
  if (scoreMod->empty())
    return scalesEarly() ? product * scale : product;
  return evaluate(*scoreMod, place, product * scale).front();
}

Scalar Scores::keeps(const ScorePlace& place) {
  return mask ? evaluate(mask.getKeep(), place, {}).front() : plan.emit.boolean(true);
}

Scalars Scores::evaluate(Region& region, const ScorePlace& place, Scalar score,
                         RegionCopy::Substitute other) {
  return plan.evaluate(region, [&](Operation* op, ValueRange operands) -> std::optional<Values> {
    if (auto leaf = dyn_cast<attn::VariableOp>(op))
      switch (leaf.getVariable()) {
      case Variable::Score: return Values{score};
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
