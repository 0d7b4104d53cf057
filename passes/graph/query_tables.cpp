#include "passes/graph/query_tables.h"

#include "ir/regions.h"
#include "passes/graph/map_axes.h"

#include <llvm/ADT/SetVector.h>

namespace samebits::passes {
namespace {

constexpr unsigned headAxis = 1;
/// The table's thread computes all its values to store one, so with more, or fewer heads, it saves nothing.
constexpr size_t mostValues = 2;
constexpr int64_t leastHeads = 4;

struct Shared {
  llvm::SetVector<Value> values;
  unsigned axes = 0; ///< A bit for each that one of them varies along.
};

/// The floats that take a function along the last axis, are the same in all heads, and meet what is not.
Shared findShared(attn::MapOp map) {
  const unsigned column = 1U << (map.getType().getRank() - 1);
  const DenseMap<Value, unsigned> axesOf = axesOfValues(map);
  llvm::DenseSet<Value> costly;
  Shared shared;
  for (Operation& op : map.getElement().front().without_terminator()) {
    const unsigned axes = axesOf.lookup(op.getResult(0));
    for (const Value operand : op.getOperands()) {
      if (costly.contains(operand) && (axes & 1U << headAxis) == 0) {
        costly.insert(op.getResult(0));
      } else if (costly.contains(operand) && operand.getType().isF32()) {
        shared.values.insert(operand);
        shared.axes |= axesOf.lookup(operand);
      }
    }
    if (isa<math::MathDialect>(op.getDialect()) && (axes & (column | 1U << headAxis)) == column)
      costly.insert(op.getResult(0));
  }
  return shared;
}

} // namespace

void tabulateAcrossHeads(attn::MapOp map) {
  if (map->use_empty() || map.getEpilogue() || !llvm::all_of(map->getUses(), isQuery))
    return;
  const ArrayRef<int64_t> dims = map.getType().getDims();
  const Shared shared = findShared(map);
  if (shared.values.empty() || shared.values.size() > mostValues ||
      (attn::isLiteral(dims[headAxis]) && dims[headAxis] < leastHeads))
    return;
  // The table has the map's axes, with its values in the place of the heads.
  SmallVector<int64_t> shape;
  for (auto [axis, dim] : llvm::enumerate(dims))
    shape.push_back(axis == headAxis ? std::ssize(shared.values) : shared.axes & 1U << axis ? dim : 1);
  Emitter emit(map);
  auto table = attn::MapOp::create(emit, attn::TensorType::get(emit.getContext(), shape, emit.getF32Type()));
  emit.fill(table.getElement(), {}, [&](Block&) {
    RegionCopy copy(emit, map.getElement());
    const Scalar number = emit.emit<attn::IndexOp>(headAxis);
    Scalar element = copy[shared.values.front()];
    for (size_t each = 1; each < shared.values.size(); ++each)
      element = choose(eq(number, each), copy[shared.values[each]], element);
    attn::YieldOp::create(emit, element.value());
  });
  emit.setInsertionPointToStart(&map.getElement().front());
  Scalars indices = indicesOf(emit, dims.size());
  for (auto [axis, index] : llvm::enumerate(indices))
    index = shared.axes & 1U << axis ? index : emit.i64(0);
  for (auto [number, value] : llvm::enumerate(shared.values)) {
    indices[headAxis] = emit.i64(static_cast<int64_t>(number));
    Value(value).replaceAllUsesWith(loadInside(emit, table, indices));
  }
}

} // namespace samebits::passes
