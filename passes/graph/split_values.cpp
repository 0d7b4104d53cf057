// A wave's registers hold the sums of only so many of the value's columns. An attention with more becomes
// several, which score the same keys and each sum a part of the columns.

#include "ir/module.h"
#include "ir/regions.h"
#include "passes/passes.h"
#include "passes/target_of.h"

namespace samebits::passes {
namespace {

/// Beside a wide key in f32, shared memory is what runs out.
int64_t widestPart(attn::TensorType query) {
  return query.getElementType().isF32() && query.getDims().back() > attn::widestSum ? attn::widestSum / 2
                                                                                    : attn::widestSum;
}

void split(attn::AttentionOp op) {
  constexpr int step = 32;
  const int64_t width = op.getValue().getType().getDims().back();
  const int64_t count = llvm::divideCeilSigned(width, widestPart(op.getQuery().getType()));
  if (count == 1)
    return;
  Emitter emit(op);
  // Equal parts share their kernels.
  const int64_t partWidth = llvm::divideCeilSigned(width, count * step) * step;
  Values parts;
  for (int64_t first = 0; first < width; first += partWidth) {
    const int64_t columns = std::min(partWidth, width - first);
    const Value value = sliceOf(emit, op.getValue(), first, columns);
    auto part = cast<attn::AttentionOp>(emit.clone(*op));
    part.getValueMutable().assign(value);
    part.getOut().setType(op.getOut().getType().withWidth(columns));
    if (first == 0)
      op.getLse().replaceAllUsesWith(part.getLse());
    parts.push_back(part.getOut());
  }
  op.getOut().replaceAllUsesWith(attn::JoinOp::create(emit, op.getOut().getType(), parts));
  op.erase();
}

/// In the forward pass, two groups of waves can each sum one half, and share the tiles of a wide query and
/// key.
bool fitsTwoGroups(const Target& target, attn::AttentionOp op) {
  const attn::TensorType query = op.getQuery().getType();
  return target.multipliesAsynchronously && !query.getElementType().isF32() &&
         query.getDims().back() > attn::widestSum &&
         op.getValue().getType().getDims().back() == 2 * attn::widestSum;
}

} // namespace

LogicalResult splitValues(ModuleOp module) {
  const Target* target = targetOf(module);
  if (!target)
    return failure();
  for (attn::GraphOp graph : module.getOps<attn::GraphOp>())
    for (const attn::AttentionOp op : llvm::to_vector(graph.getOps<attn::AttentionOp>()))
      if (hasBackward(module) || !fitsTwoGroups(*target, op))
        split(op);
  return success();
}

} // namespace samebits::passes
