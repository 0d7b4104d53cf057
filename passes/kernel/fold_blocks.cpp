// A tile's columns usually count up from a multiple of its width, so they all lie in one block of any
// multiple of that width. A block's number is then the same for the whole tile, and a block-sparse mask reads
// its table once instead of once a column.

#include "ir/tile.h"
#include "passes/passes.h"

namespace samebits::passes {

static bool dividesByMultipleOf(Operation* user, int width) {
  llvm::APInt constant;
  if (!isa<arith::DivUIOp, arith::ShRSIOp>(user) ||
      !mlir::matchPattern(user->getOperand(1), mlir::m_ConstantInt(&constant)))
    return false;
  return (isa<arith::ShRSIOp>(user) ? constant.getZExtValue() : constant.countr_zero()) >=
         llvm::Log2_32_Ceil(width);
}

LogicalResult foldBlocks(ModuleOp module) {
  module.walk([](tile::MapOp map) {
    for (auto [input, column] : llvm::zip_equal(map.getInputs(), map.getBody()->getArguments())) {
      auto iota = input.getDefiningOp<tile::IotaOp>();
      if (!iota || iota.getUnaligned() || !llvm::isPowerOf2_32(iota.getType().getColumns()) ||
          iota.getType().getRows() != 1)
        continue;
      column.replaceUsesWithIf(iota.getStart(), [&](mlir::OpOperand& use) {
        return dividesByMultipleOf(use.getOwner(), iota.getType().getColumns());
      });
    }
  });
  return success();
}

} // namespace samebits::passes
