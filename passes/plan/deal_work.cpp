// Decides which workgroup takes which item of work.
//
// Usually each item has a workgroup of its own. Where a producer can fetch the next item's tiles during this
// one's epilogue, workgroups persist instead, and draw their items from a counter.
//
// Equal items save the launch that clears it. They are laid out in rows of one for each compute unit, and
// each round of workgroups takes a run of rows: 8, 8, ..., and then half of the rest, as in 8, 4, 2, 1, 1.
// The hardware starts a workgroup wherever one has ended, so the short rounds level the load on any card.

#include "ir/emitter.h"
#include "ir/module.h"
#include "ir/tile.h"
#include "ir/wave.h"
#include "passes/passes.h"
#include "passes/target_of.h"

namespace samebits::passes {
namespace {

constexpr int longestRun = 8;
/// From one row to the next a workgroup moves by so many places, so that it meets heavy items and light.
constexpr int rotation = 37;

class Rounds {
public:
  Rounds(Scalar items, int units) : items(items), units(units), rows(ceilDiv(items, units)) {
    wholeRounds = maxOf(rows - longestRun - 1, 0) / longestRun;
    rest = rows - wholeRounds * longestRun;
    halvings = items.emitter().i64(0);
    for (int power = 1; power < 2 * longestRun; power *= 2)
      halvings = halvings + (rest > power).i64();
  }

  Scalar workgroups() const { return (wholeRounds + halvings) * units + (items - (rows - 1) * units); }

  void forEachItem(Scalar workgroup, function_ref<void(Scalar)> body) const {
    Emitter& emit = workgroup.emitter();
    const Scalar round = workgroup / units;
    emit.forEach(firstRowOf(round), firstRowOf(round + 1), 1, [&](Scalar row) {
      // The last row, which may be short, does not move.
      body(row * units + (workgroup + (rows.i32() - 1 - row) * rotation) % units);
    });
  }

private:
  Scalar firstRowOf(Scalar round) const {
    const Scalar halved = round - wholeRounds.i32();
    const Scalar left = choose(halved > halvings.i32(), 0, ((rest.i32() - 1) >> maxOf(halved, 0)) + 1);
    return choose(halved < 0, round * longestRun, rows.i32() - left);
  }

  Scalar items;
  int units;
  Scalar rows;
  Scalar wholeRounds;
  Scalar rest; ///< The rows that they leave.
  Scalar halvings;
};

/// Whether all lanes compute the same integers in `op`, given that they have the same operands.
bool isUniformArithmetic(Operation& op) {
  return llvm::all_of(op.getResultTypes(), llvm::IsaPred<mlir::IntegerType>) &&
         !anyIn(&op, [](Operation* inner) {
           return !isa<arith::ArithDialect, math::MathDialect, scf::SCFDialect>(inner->getDialect()) &&
                  !isa<wave::ReadOp>(inner);
         });
}

bool readsFrom(Operation& op, Block& block) {
  return anyIn(&op, [&](Operation* inner) {
    return llvm::any_of(inner->getOperands(),
                        [&](Value operand) { return operand.getParentBlock() == &block; });
  });
}

/// Takes the ops that find an item's place out of its `code`: those that need its number to the end of
/// `find`, and the others ahead of `loop`. Returns what the rest needs of the first.
Values extractSearch(Block& code, Block& find, Operation* loop) {
  for (Operation& op : llvm::make_early_inc_range(code)) {
    if (!isUniformArithmetic(op) || readsFrom(op, code))
      continue;
    if (readsFrom(op, find))
      op.moveBefore(&find, find.end());
    else
      op.moveBefore(loop);
  }
  Values needed;
  for (Operation& op : find)
    for (const Value result : op.getResults())
      if (llvm::any_of(result.getUsers(), [&](Operation* user) { return code.findAncestorOpInBlock(*user); }))
        needed.push_back(result);
  return needed;
}

/// A workgroup's first item has its own number. The wave that draws an item also finds its place, which takes
/// divisions or a search, and is ahead of the others.
void drawItems(Emitter& emit, tile::ForWorkOp work, Scalar workgroups, const Target& target) {
  const Scalar items = emit.wrap(work.getItems()).i32();
  Block& code = *work.getBody();
  emit.repeat(emit.i32(0).value(), [&](ValueRange carried) {
    Operation* const loop = emit.getBlock()->getParentOp();
    const Scalar use = emit.wrap(carried[0]);
    Region find(loop);
    Values found;
    emit.fill(find, {}, [&](Block& block) {
      const Scalar isFirstLane = eq(emit.emit<wave::ThreadOp>() % target.waveSize, 0);
      const Values counted = emit.when(isFirstLane && use > 0 && items > workgroups, emit.i32(0).value(),
                                       [&] { return Values{emit.emit<wave::CountOp>(work.getCounter())}; });
      const Scalar item = choose(use > 0, workgroups + emit.emit<wave::UniformOp>(counted[0]),
                                 emit.emit<wave::WorkgroupOp>());
      code.getArgument(0).replaceAllUsesWith(minOf(item, items - 1));
      found = extractSearch(code, block, loop);
      found.push_back(item < items);
      tile::YieldOp::create(emit, found);
    });
    auto draw = tile::DrawOp::create(emit, ValueRange(found).getTypes(), use.value());
    draw.getFind().takeBody(find);
    for (auto [inside, outside] : llvm::zip_equal(found, draw.getFound()))
      inside.replaceUsesWithIf(
          outside, [&](mlir::OpOperand& operand) { return !draw->isAncestor(operand.getOwner()); });
    const Scalar exists = emit.wrap(draw.getFound().back());
    emit.when(exists, [&] {
      emit.getBlock()->getOperations().splice(emit.getInsertionPoint(), code.getOperations());
    });
    return Values{exists, use + 1};
  });
}

void deal(tile::ForWorkOp work, const Target& target) {
  Emitter emit(work);
  // Two items that share their tiles go to the two workgroups of a cluster, and are dealt as one.
  int cluster = 1;
  work.walk([&](tile::StageOp stage) { cluster = stage.getMulticast() ? 2 : cluster; });
  const Scalar items = emit.wrap(work.getItems()) / cluster;
  const bool hasProducer = anyIn(work, llvm::IsaPred<tile::SweepOp>);
  std::optional<Rounds> rounds;
  if (work.getMayPersist() && target.copiesAsynchronously)
    rounds.emplace(items, target.computeUnits / cluster);
  const Scalar workgroups = work.getCounter()
                                ? minOf(items, target.computeUnits)
                                : (rounds ? choose(items > 0, rounds->workgroups(), 0) : items) * cluster;
  auto dispatch = tile::DispatchOp::create(emit, work.getLabel(), workgroups.value(), work.getWaves(),
                                           work.getBackward(), work.getPaired());
  auto takeItem = [&](Scalar item) {
    work.getBody()->getArgument(0).replaceAllUsesWith(item.value());
    emit.getBlock()->getOperations().splice(emit.getInsertionPoint(), work.getBody()->getOperations());
  };
  emit.fill(dispatch.getCode(), {}, [&](Block&) {
    const Scalar workgroup = emit.emit<wave::WorkgroupOp>();
    if (work.getCounter() && hasProducer)
      drawItems(emit, work, workgroups.i32(), target);
    else if (work.getCounter())
      emit.forEach(workgroup, items.i32(), workgroups.i32(), takeItem);
    else if (rounds)
      rounds->forEachItem(workgroup / cluster,
                          [&](Scalar item) { takeItem(item * cluster + workgroup % cluster); });
    else
      takeItem(workgroup);
  });
  work.erase();
}

} // namespace

LogicalResult dealWork(ModuleOp module) {
  const Target* target = targetOf(module);
  if (!target)
    return failure();
  for (tile::PlanOp plan : module.getOps<tile::PlanOp>())
    for (const tile::ForWorkOp work : llvm::make_early_inc_range(plan.getOps<tile::ForWorkOp>()))
      deal(work, *target);
  return success();
}

} // namespace samebits::passes
