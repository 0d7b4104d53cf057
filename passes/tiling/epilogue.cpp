#include "passes/tiling/epilogue.h"

#include "ir/halves.h"

namespace samebits::passes {

Epilogue::Epilogue(PlanBuilder& plan, Value result, Value lse) : plan(plan), result(result), lse(lse) {
  // Since the map was marked, equal nodes may have been merged.
  auto next = dyn_cast_if_present<attn::MapOp>(result.getDefiningOp()->getNextNode());
  if (auto attention = result.getDefiningOp<attn::AttentionOp>();
      attention && attn::listsKeys(attention.getMask()))
    return;
  if (!next || !next.getEpilogue() || result.use_empty() ||
      next.getType().getDims() != attn::typeOf(result).getDims() ||
      !llvm::all_of(result.getUsers(), [&](Operation* user) { return next->isAncestor(user); }))
    return;
  map = next;
  for (attn::LoadOp load : map.getElement().getOps<attn::LoadOp>())
    if (load.getTensor() != result && load.getTensor().getType().getDims() == map.getType().getDims())
      others.insert(load.getTensor());
}

Scalar Epilogue::apply(ArrayRef<Scalar> known, ArrayRef<Scalar> row, Scalar column) {
  const Type element = attn::typeOf(result).getElementType();
  // A tile's columns may run past the tensor's, where the map's loads are not known to be safe.
  Scalars indices(row);
  indices.push_back(minOf(column, plan.extentOf(map.getType().getDims().back()).to(column.type()) - 1));
  return plan.evaluate(map.getElement(), [&](Operation* op, ValueRange) -> std::optional<Values> {
    if (auto index = dyn_cast<attn::IndexOp>(op))
      return Values{indices[index.getAxis()].unsignedI64()};
    auto load = dyn_cast<attn::LoadOp>(op);
    if (load && load.getTensor() == result)
      return Values{isShortFloat(element) ? widenHalf(element, roundPair(element, known[0], known[0]), 0)
                                          : known[0]};
    if (load && load.getTensor() == lse)
      return Values{known[1]};
    if (load && others.contains(load.getTensor()))
      return Values{known[2 + (llvm::find(others, load.getTensor()) - others.begin())]};
    return std::nullopt;
  })[0];
}

Value Epilogue::apply(Tiles& tiles, const Known& known, Value rows, Scalar firstColumn,
                      function_ref<Scalars(Scalar)> indicesOf) {
  Values inputs{rows, tiles.columnNumbers(tile::typeOf(known.result).getColumns(), firstColumn), known.result,
                known.lse ? known.lse : tiles.zeros(1)};
  for (const Value operand : known.operands)
    inputs.push_back(tiles.convert(operand, plan.emit.getF32Type()));
  return tiles.map(inputs, [&](ArrayRef<Scalar> x) { return apply(x.drop_front(2), indicesOf(x[0]), x[1]); });
}

} // namespace samebits::passes
