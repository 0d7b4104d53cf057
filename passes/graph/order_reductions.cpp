// Gives each unordered sum an order. A gradient of attention gets an owner among the workgroups; a sum at
// indices that only the data decides is taken in exact integers.

#include "ir/attn.h"
#include "ir/module.h"
#include "passes/graph/index_forms.h"
#include "passes/passes.h"

namespace samebits::passes {
namespace {

using attn::Order;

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
    op.setOrders(llvm::map_to_vector(op.getSums(), [&](int sum) {
      return static_cast<int32_t>(op.scatters(sum) ? Order::Exact : Order::Owned);
    }));
  });
  return success();
}

} // namespace samebits::passes
