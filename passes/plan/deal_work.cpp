// Decides which workgroup takes which item of work.
//
// Usually each item has a workgroup of its own. Where a producer can fetch the next item's tiles during this
// one's epilogue, workgroups persist instead. Items are then laid out in rows of one for each compute unit,
// and each round of workgroups takes a run of rows: 8, 8, ..., and then half of the rest, as in 8, 4, 2,
// 1, 1. The hardware starts a workgroup wherever one has ended, so the short rounds level the load. That
// needs no counter to be cleared, and no workgroup waits for another.

#include "ir/emitter.h"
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

void deal(tile::ForWorkOp work, const Target& target) {
  Emitter emit(work);
  // Two items that share their tiles go to the two workgroups of a cluster, and are dealt as one.
  int cluster = 1;
  work.walk([&](tile::StageOp stage) { cluster = stage.getMulticast() ? 2 : cluster; });
  const Scalar items = emit.wrap(work.getItems()) / cluster;
  std::optional<Rounds> rounds;
  if (work.getMayPersist() && target.copiesAsynchronously)
    rounds.emplace(items, target.computeUnits / cluster);
  const Scalar workgroups = (rounds ? choose(items > 0, rounds->workgroups(), 0) : items) * cluster;
  auto dispatch = tile::DispatchOp::create(emit, work.getLabel(), workgroups.value(), work.getWaves(),
                                           work.getBackward(), work.getPaired());
  auto takeItem = [&](Scalar item) {
    work.getBody()->getArgument(0).replaceAllUsesWith(item.value());
    emit.getBlock()->getOperations().splice(emit.getInsertionPoint(), work.getBody()->getOperations());
  };
  emit.fill(dispatch.getCode(), {}, [&](Block&) {
    const Scalar workgroup = emit.emit<wave::WorkgroupOp>();
    if (rounds)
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
