#include "passes/tiling/mask.h"

namespace samebits::passes {

using attn::Side;
using attn::Variable;

Mask::Mask(const ScoreMatrix& matrix, Value mask, Scalar needed)
    : matrix(matrix), op(mask ? mask.getDefiningOp<attn::MaskOp>() : nullptr) {
  if (!op)
    return;
  isPerHead = Dependence(op.getKeep()).readsAny({Variable::Head}) ||
              (op.getLists().size() > 1 && attn::typeOf(op.getLists().front()).getDims()[1] != 1);
  const bool hasOrigins = !op.getFirstKey().empty() || !op.getKeyId().empty();
  Jobs early;
  Jobs late;
  for (const Side side : {Side::Query, Side::Key})
    if (!op.getSummary(side).empty())
      summaries[static_cast<int>(side)] =
          Summary(matrix, side, op.getSummary(side), early, /*isExact=*/hasOrigins);
  if (op.getKeyIndices())
    keyLists.emplace(matrix, op, early);
  else if (!op.getLists().empty() || (op.getTabulated() && matrix.keys.isDense()))
    blocks.emplace(matrix, op, early);
  documents = Origins(matrix, op, early, late);
  if (!keyLists)
    origins = documents;
  matrix.plan.run("summarise", early, needed);
  matrix.plan.run("find_origins", late, needed);
}

bool Mask::hasTables() const {
  return blocks || (op && (!op.getQuerySummary().empty() || !op.getKeySummary().empty()));
}

Scalar Mask::keeps(const ScorePlace& place, Scalar first, int count) const {
  if (!op)
    return matrix.plan.emit.boolean(true);
  if (keyLists)
    return place.keys.list->keeps(place.key);
  const Scalar kept = matrix.evaluate(op.getKeep(), place).front();
  if (op.getLists().empty())
    return kept;
  const BlockMap::State block = blocks->inTile(place, first, count);
  return block.full || (block.visited && kept);
}

bool Mask::hasPlainPart() const {
  if (!op)
    return false;
  return attn::yieldedBy(op.getKeep()).size() > 1 ||
         (!op.getLists().empty() && !op.getTileTest().empty() && op.getKeep().getOps<attn::LoadOp>().empty());
}

Scalar Mask::plainPartKeeps(const ScorePlace& place) const {
  return matrix.evaluate(op.getKeep(), place).back();
}

Scalar Mask::isListed(const ScorePlace& place) const {
  return op && !op.getLists().empty() ? blocks->at(place).visited : matrix.plan.emit.boolean(true);
}

Mask::Verdict Mask::testIntervals(const ScorePlace& place, const Box& box) const {
  Emitter& emit = matrix.plan.emit;
  if (!op || op.getTileTest().empty())
    return {emit.boolean(true), emit.boolean(!op), emit.boolean(false)};
  const Scalars verdict =
      matrix.evaluate(op.getTileTest(), place, [&](Operation* leaf, ValueRange) -> std::optional<Values> {
        if (auto extrema = dyn_cast<attn::ExtremaOp>(leaf))
          return valuesOf(summaries[static_cast<int>(extrema.getSide())].over(
              place, box.spanOf(extrema.getSide()), static_cast<int>(extrema.getSlot())));
        if (auto name = dyn_cast<attn::VariableOp>(leaf))
          switch (name.getVariable()) {
          case Variable::FirstQuery: return Values{box.queries.first.unsignedI64()};
          case Variable::LastQuery: return Values{box.queries.last.unsignedI64()};
          case Variable::FirstKey: return Values{box.keys.first.unsignedI64()};
          case Variable::LastKey: return Values{box.keys.last.unsignedI64()};
          default: break;
          }
        return std::nullopt;
      });
  return {verdict[0], verdict[1], verdict.size() > 2 ? verdict[2] : emit.boolean(true)};
}

Mask::Verdict Mask::testList(const KeyList& list, const Span& positions) const {
  Emitter& emit = matrix.plan.emit;
  Scalar any = emit.i32(0);
  Scalar all = emit.i32(-1);
  for (int offset = 0; offset < positions.maxCount; offset += KeyList::positionsPerWord) {
    const Scalar word = list.wordAt(positions.first + offset);
    any = any | word;
    all = all & word;
  }
  return {ne(any, 0), eq(all, -1), emit.boolean(false)};
}

Mask::Verdict Mask::test(const ScorePlace& place, const Box& box) const {
  if (keyLists)
    return testList(*place.keys.list, box.keys);
  const Verdict verdict = testIntervals(place, box);
  if (!blocks)
    return verdict;
  const auto [any, all] = blocks->over(place, box);
  return {any.full || (any.visited && verdict.mayKeep), all.full || (all.visited && verdict.keepsAll),
          all.visited && !any.full && verdict.isPlain};
}

} // namespace samebits::passes
