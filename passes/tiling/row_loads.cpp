#include "passes/tiling/row_loads.h"

#include "ir/halves.h"
#include "ir/tile.h"
#include "passes/graph/map_axes.h"

namespace samebits::passes {

/// Keeps every product of a step and an extent far from overflow.
static constexpr int64_t widestRow = int64_t{1} << 20;

RowLoads::RowLoads(attn::MapOp map)
    : map(map), columnBit(1U << (map.getType().getRank() - 1)), axesOf(axesOfValues(map)) {}

bool RowLoads::addSteps(Value index, int64_t factor, SmallVector<int64_t>& steps) const {
  if (!variesByRow(index))
    return true;
  Operation* op = index.getDefiningOp();
  if (auto leaf = dyn_cast<attn::IndexOp>(op)) {
    steps[leaf.getAxis()] += factor;
    return true;
  }
  // Integers are narrowed only where they fit.
  if (isa<arith::AddIOp, arith::ExtSIOp, arith::TruncIOp>(op))
    return llvm::all_of(op->getOperands(), [&](Value x) { return addSteps(x, factor, steps); });
  llvm::APInt constant;
  return isa<arith::MulIOp>(op) && mlir::matchPattern(op->getOperand(1), mlir::m_ConstantInt(&constant)) &&
         constant.ule(widestRow / factor) && !constant.isZero() && !variesByColumn(index) &&
         addSteps(op->getOperand(0), factor * constant.getSExtValue(), steps);
}

/// Folds the map's integers for each column of its first row.
bool RowLoads::findColumns(llvm::MutableArrayRef<RowLoad> loads) const {
  const ArrayRef<int64_t> dims = map.getType().getDims();
  for (int64_t column = 0; column < dims.back(); ++column) {
    Block scratch;
    Emitter emit(map);
    emit.setInsertionPointToEnd(&scratch);
    RegionCopy copy(emit, map.getElement(), [&](Operation* op, ValueRange) -> std::optional<Values> {
      if (auto index = dyn_cast<attn::IndexOp>(op))
        return Values{emit.i64(index.getAxis() + 1 == dims.size() ? column : 0)};
      if (isa<attn::LoadOp>(op) || !op->getResult(0).getType().isInteger())
        return Values(op->getResults());
      return std::nullopt;
    });
    for (RowLoad& each : loads) {
      const std::optional<int64_t> found = copy[each.load.getIndices().back()].constant();
      if (!found)
        return false;
      // A column outside the tensor is guarded, so any other may stand in for it.
      each.columns.push_back(static_cast<int>(std::clamp<int64_t>(*found, -1, widestRow)));
    }
  }
  return true;
}

std::optional<SmallVector<RowLoad>> RowLoads::find() const {
  const ArrayRef<int64_t> dims = map.getType().getDims();
  SmallVector<RowLoad> loads;
  for (attn::LoadOp load : map.getElement().getOps<attn::LoadOp>()) {
    if (!variesByRow(load) || !variesByColumn(load))
      continue;
    const attn::TensorType type = load.getTensor().getType();
    RowLoad found{load, {}, SmallVector<int64_t>(dims.size() - 1)};
    if (type.getRank() == 0 || type.getDims().back() < 1 || type.getDims().back() > widestRow ||
        !(isShortFloat(type.getElementType()) || type.getElementType().isF32()) ||
        llvm::any_of(load.getIndices().drop_back(), [&](Value index) { return variesByColumn(index); }) ||
        !addSteps(load.getIndices().back(), 1, found.steps))
      return std::nullopt;
    loads.push_back(found);
  }
  if (!findColumns(loads))
    return std::nullopt;
  for (RowLoad& each : loads) {
    const attn::TensorType type = each.load.getTensor().getType();
    for (auto [step, extent] : llvm::zip(each.steps, dims)) {
      if (step != 0 && (extent < 1 || extent > widestRow || step > widestRow ||
                        step * tile::bytesOf(type.getElementType()) % tile::vectorBytes != 0))
        return std::nullopt;
      each.furthest += step * (extent - 1);
    }
    const int64_t last = type.getDims().back() - 1 - each.furthest;
    for (int& column : each.columns) {
      if (each.furthest > 0 && (column < 0 || column > last))
        return std::nullopt;
      column = static_cast<int>(std::clamp<int64_t>(column, 0, last));
    }
  }
  return loads;
}

} // namespace samebits::passes
