// A map that reads memory by its column alone, as doc[kv_idx] does, would have each lane load all its
// columns and all lanes load the same. Instead each lane loads one column, and the lanes trade the results.
// So it is with a hash of the column, which shows by a product of two terms that both follow from it.

#include "ir/lanes.h"
#include "passes/kernel/wave_lowering.h"

namespace samebits::passes {

static constexpr size_t tradesInFlight = 16;

ColumnReads::ColumnReads(tile::MapOp op) {
  llvm::DenseSet<Value> varyingOtherwise;
  llvm::DenseSet<Value> byColumn;
  for (auto [input, argument] : llvm::zip_equal(op.getInputs(), op.getBody()->getArguments())) {
    if (auto numbers = input.getDefiningOp<tile::IotaOp>();
        numbers && !iota && numbers.getType().getColumns() > 1) {
      iota = numbers;
      byColumn.insert(column = argument);
    } else {
      varyingOtherwise.insert(argument);
    }
  }
  for (Operation& each : op.getBody()->without_terminator()) {
    auto takesFrom = [&](const auto& values) {
      return llvm::any_of(each.getOperands(), [&](Value x) { return values.contains(x); });
    };
    if (each.getNumRegions() > 0 || !mlir::isPure(&each) || takesFrom(varyingOtherwise) ||
        each.getResult(0).getType().isF64()) {
      varyingOtherwise.insert(each.result_begin(), each.result_end());
      continue;
    }
    perLane.push_back(&each);
    if (!takesFrom(byColumn))
      continue;
    byColumn.insert(each.getResult(0));
    const bool hashes = isa<arith::MulIOp>(each) &&
                        llvm::all_of(each.getOperands(), [&](Value x) { return byColumn.contains(x); });
    if (isa<wave::ReadOp>(each) || hashes || takesFrom(loaded))
      loaded.insert(each.getResult(0));
  }
  for (const Value value : loaded)
    if (llvm::any_of(value.getUsers(), [&](Operation* user) {
          return user->getNumResults() != 1 || !loaded.contains(user->getResult(0));
        }))
      traded.push_back(value);
}

SmallVector<Scalars> WaveLowering::readColumns(const ColumnReads& reads) {
  tile::IotaOp iota = reads.iota;
  const Scalar lane = thread() & (target.waveSize - 1);
  SmallVector<Scalars> byWaveWidth;
  for (int first = 0; first < iota.getType().getColumns(); first += target.waveSize) {
    lowered[reads.column] = {scalarOf(iota.getStart()) +
                             minOf(lane + first, iota.getType().getColumns() - 1)};
    llvm::for_each(reads.perLane, [&](Operation* op) { lowerOp(op); });
    byWaveWidth.push_back(emit.wrap(flatten(reads.traded)));
  }
  return byWaveWidth;
}

SmallVector<Scalars> WaveLowering::mapWithColumnReads(tile::MapOp op, const ColumnReads& reads,
                                                      ArrayRef<Position> positions,
                                                      ArrayRef<Scalars> arguments) {
  const SmallVector<Scalars> read = readColumns(reads);
  const Scalar firstColumn =
      emit.emit<wave::OpaqueOp>(RegisterLayout::of(tile::IotaOp(reads.iota).getType()).columnOf(thread()));
  SmallVector<Scalars> traded;
  SmallVector<Scalars> results;
  for (auto [index, element] : llvm::enumerate(arguments)) {
    if (index == traded.size()) {
      for (const Position position :
           positions.drop_front(index).take_front(llvm::divideCeil(tradesInFlight, reads.traded.size())))
        traded.push_back(llvm::map_to_vector(read[position.column / target.waveSize], [&](Scalar held) {
          return fromLane(held, firstColumn + position.column % target.waveSize);
        }));
      // Otherwise the toolchain waits for each in turn. Outside a branch, `interleave` sets the order.
      if (isa<scf::IfOp>(op->getParentOp()))
        wave::FenceOp::create(emit);
    }
    unflatten(op.getBody()->getArguments(), valuesOf(element));
    unflatten(reads.traded, valuesOf(traded[index]));
    for (Operation& each : op.getBody()->without_terminator())
      if (each.getNumResults() != 1 || !reads.loaded.contains(each.getResult(0)))
        lowerOp(&each);
    results.push_back(emit.wrap(flatten(op.getBody()->getTerminator()->getOperands())));
  }
  return results;
}

} // namespace samebits::passes
