// Gives every tile its layout. Register tiles all get that of the matrix instruction, so none is ever
// converted. A shared tile is stored as its readers need it, twice if they disagree, and swizzled until
// neither they nor its writer meet a bank conflict.

#include "passes/kernel/layouts.h"
#include "passes/kernel/panels.h"
#include "passes/passes.h"
#include "passes/target_of.h"

namespace samebits::passes {
namespace {

class LayoutAssignment {
public:
  LayoutAssignment(const Target& target, tile::KernelOp kernel)
      : target(target), kernel(kernel), waves(static_cast<int>(kernel.getWaves())) {}

  void run() {
    kernel.walk([&](Block* block) {
      llvm::for_each(block->getArguments(), [&](Value argument) { spread(argument); });
      for (Operation& op : *block)
        llvm::for_each(op.getResults(), [&](Value result) { spread(result); });
    });
    kernel.walk([&](Operation* op) {
      if (isa<tile::StageOp>(op))
        target.multipliesAsynchronously ? assignPanels(op->getResult(0)) : assignShared(op);
    });
  }

private:
  void spread(Value value) const {
    if (auto type = dyn_cast<tile::RegistersType>(value.getType()))
      value.setType(tile::RegistersType::get(
          type.getContext(), type.getRows(), type.getColumns(), type.getElementType(),
          matrixLayout(target, waves, type.getRows(), type.getColumns()).toAttribute(type.getContext())));
  }

  void assignPanels(Value tile) const {
    const auto type = cast<tile::SharedType>(tile.getType());
    const bool hasRecords = llvm::any_of(tile.getUsers(), llvm::IsaPred<tile::ColumnOp>);
    tile.setType(hasRecords ? inColumns(type, target.elementBases) : inPanels(type));
  }

  bool wantsColumnMajor(Operation* reader) const {
    return isa<tile::ColumnOp, tile::AnyInColumnOp>(reader) ||
           needsColumnMajor(target, cast<tile::MatmulOp>(reader));
  }

  void assignShared(Operation* writer) const {
    Value byRows = writer->getResult(0);
    const auto columnReaders =
        llvm::count_if(byRows.getUsers(), [&](Operation* reader) { return wantsColumnMajor(reader); });
    const bool allWantColumns = std::cmp_equal(columnReaders, byRows.getNumUses());
    if (columnReaders > 0 && !allWantColumns) {
      Operation* twin = mlir::OpBuilder(writer).clone(*writer);
      byRows.replaceUsesWithIf(twin->getResult(0),
                               [&](mlir::OpOperand& use) { return wantsColumnMajor(use.getOwner()); });
      store(twin, /*isColumnMajor=*/true);
    }
    store(writer, allWantColumns);
  }

  void store(Operation* writer, bool isColumnMajor) const {
    Value tile = writer->getResult(0);
    const auto type = cast<tile::SharedType>(tile.getType());
    const int threads = waves * target.waveSize;
    auto stage = cast<tile::StageOp>(writer);
    const Storage storage = storageFor(stage, isColumnMajor, threads);
    auto accessOf = [&](const Bases& lanes, ArrayRef<Position> elements, bool writes) {
      return SharedAccess{lanes,
                          storage.elementBytes
                              << longestRun(plainLayout(storage), elements, storage.elementBytes).size(),
                          writes};
    };

    const RegisterLayout written = fetchLayout(storage, threads, !stage.getLocate().empty());
    SmallVector<SharedAccess> accesses{accessOf(written.threads, written.elements, true)};
    for (Operation* reader : tile.getUsers())
      if (auto matmul = dyn_cast<tile::MatmulOp>(reader)) {
        const Bases depths =
            matmul.getByRows() ? Bases{{1, 0}, {2, 0}, {4, 0}} : Bases{{0, 1}, {0, 2}, {0, 4}};
        accesses.push_back(accessOf(operandLanes(target, matmul),
                                    readsTransposed(target, matmul) ? Bases{{0, 1}, {0, 2}} : depths, false));
      }
    tile.setType(tile::SharedType::get(
        type.getContext(), type.getRows(), type.getColumns(), type.getElementType(),
        swizzledLayout(target.banks, storage, accesses).toAttribute(type.getContext())));
  }

  const Target& target;
  tile::KernelOp kernel;
  int waves;
};

} // namespace

LogicalResult assignLayouts(ModuleOp module) {
  const Target* target = targetOf(module);
  if (!target)
    return failure();
  for (const tile::KernelOp kernel : module.getOps<tile::KernelOp>())
    LayoutAssignment(*target, kernel).run();
  return success();
}

} // namespace samebits::passes
