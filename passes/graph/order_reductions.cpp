// Gives each unordered sum an order. A gradient of attention gets an owner, at the price of a second
// walk over the scores; a sum at indices that only the data decides is taken in exact integers.

#include "ir/attn.h"
#include "ir/module.h"
#include "passes/graph/index_forms.h"
#include "passes/passes.h"

namespace samebits::passes {
namespace {

using attn::Order;

bool belongsToKeys(int sum) {
  return sum == attn::KeySum || sum == attn::ValueSum;
}

/// Moves the sums of one side to an op of their own.
void splitOff(attn::AttentionGradOp op, bool keySide) {
  SmallVector<int32_t> sums;
  SmallVector<int32_t> orders;
  SmallVector<Value> results;
  for (auto [sum, result] : llvm::zip_equal(op.getSums(), op.getResults())) {
    if (belongsToKeys(sum) != keySide)
      continue;
    sums.push_back(sum);
    orders.push_back(static_cast<int32_t>(op.scatters(sum) ? Order::Exact : Order::Owned));
    results.push_back(result);
  }
  if (sums.empty())
    return;

  mlir::OpBuilder builder(op);
  auto side = attn::AttentionGradOp::create(builder, op.getLoc(), ValueRange(results).getTypes(),
                                            op.getOperands(), op->getAttrs());
  side.setSums(sums);
  side.setOrders(orders);
  for (auto [from, to] : llvm::zip_equal(op->getRegions(), side->getRegions())) {
    IRMapping mapping;
    from.cloneInto(&to, mapping);
  }
  if (keySide)
    side.walk([](attn::AccumulateOp term) { term.erase(); });
  for (auto [from, to] : llvm::zip_equal(results, side.getResults()))
    from.replaceAllUsesWith(to);
}

/// Float atomics would add thousands of terms one by one, and lose digits that an f32 result shows.
bool sumsAxesInF32(attn::ScatterOp op) {
  const IndexForms forms(op.getTerms());
  return op.getType().getElementType().isF32() &&
         llvm::all_of(op.getTerms().getOps<attn::AccumulateOp>(), [&](attn::AccumulateOp term) {
           return forms.indexing(term.getIndices(), op.getType()).has_value();
         });
}

} // namespace

LogicalResult orderReductions(ModuleOp module) {
  if (!isDeterministic(module)) {
    module.walk([](attn::ScatterOp op) {
      if (sumsAxesInF32(op))
        op.setOrder(Order::Exact);
    });
    return success();
  }
  module.walk([](attn::ScatterOp op) { op.setOrder(Order::Exact); });
  module.walk([](attn::AttentionGradOp op) {
    splitOff(op, /*keySide=*/false);
    splitOff(op, /*keySide=*/true);
    op.erase();
  });
  eraseDeadOps(module);
  return success();
}

} // namespace samebits::passes
