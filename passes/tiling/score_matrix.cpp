#include "passes/tiling/score_matrix.h"

namespace samebits::passes {

using attn::Side;
using attn::Variable;

ScorePlace ScorePlace::movedTo(Side side, Scalar position) const {
  ScorePlace moved = *this;
  (side == Side::Query ? moved.query : moved.key) = position;
  return moved;
}

ScoreMatrix::ScoreMatrix(PlanBuilder& plan, const ShapingOperands& operands)
    : plan(plan), operands(operands) {
  const View query = plan.viewOf(operands.query);
  const View key = plan.viewOf(operands.key);
  auto sequences = [&](Value offsets, const View& stored) {
    return offsets ? Sequences::packed(plan.viewOf(offsets), stored.shape[0])
                   : Sequences::dense(query.shape[0], stored.shape[2]);
  };
  queries = sequences(operands.queryOffsets, query);
  keys = operands.pageTable
             ? Sequences::paged(plan.viewOf(operands.pageTable), plan.viewOf(operands.keyLengths), key)
             : sequences(operands.keyOffsets, key);
  heads = query.shape[1];
}

Scalars ScoreMatrix::evaluate(Region& region, const ScorePlace& place, RegionCopy::Substitute other) const {
  Emitter& emit = plan.emit;
  auto inLane = [&](Side side) {
    return side == place.columns && !place.keys.list
               ? emit.emit<tile::InLaneOp>(place.positionOf(side)).unsignedI64()
               : emit.i64(0);
  };
  return plan.evaluate(region, [&](Operation* op, ValueRange x) -> std::optional<Values> {
    if (auto leaf = dyn_cast<attn::VariableOp>(op))
      switch (leaf.getVariable()) {
      case Variable::QueryInLane: return Values{inLane(Side::Query)};
      case Variable::KeyInLane: return Values{inLane(Side::Key)};
      case Variable::Batch: return Values{place.queries.batch.unsignedI64()};
      case Variable::Head: return Values{place.head.unsignedI64()};
      case Variable::QueryIndex: return Values{place.query.unsignedI64()};
      // Loads have lost their checks for an index below zero.
      case Variable::KeyIndex:
        if (place.keys.list)
          return Values{place.keys.list->keyAt(place.key).unsignedI64()};
        return Values{(place.keys.startsEarly ? maxOf(place.key, 0) : place.key).unsignedI64()};
      case Variable::QueryLength: return Values{place.queries.length.unsignedI64()};
      case Variable::KeyLength: return Values{place.keys.length.unsignedI64()};
      default: break;
      }
    return other ? other(op, x) : std::nullopt;
  });
}

View ScoreMatrix::tableFor(Value mask, StringRef name, function_ref<View()> make) const {
  const auto& [query, key, queryOffsets, keyOffsets, pageTable, keyLengths] = operands;
  return plan.once(name, {mask, query, key, queryOffsets, keyOffsets, pageTable, keyLengths}, make);
}

} // namespace samebits::passes
