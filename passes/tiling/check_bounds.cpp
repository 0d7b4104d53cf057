// Looks for a position at which a mod faults. Each lane tests a small square of positions in interval
// arithmetic, and the wave then looks at every position of the squares that were not cleared. No other kernel
// pays for this.

#include "ir/lanes.h"
#include "passes/tiling/mask.h"
#include "passes/tiling/nodes.h"

namespace samebits::passes {

/// The waves that share a row of squares.
static constexpr int mostStrips = 16;

static void reportFault(const ScoreMatrix& matrix, attn::CheckBoundsOp op, const ScorePlace& place) {
  PlanBuilder& plan = matrix.plan;
  const Scalar cause = matrix.evaluate(op.getCause(), place)[0];
  Scalar code = plan.emit.i32(0);
  for (auto [index, message] : llvm::enumerate(op.getMessages().getAsValueRange<mlir::StringAttr>()))
    code = choose(eq(cause, index), plan.errorCode("in a mod, " + message.str()), code);
  plan.report(code);
}

/// Lists are short enough for a look at every position.
static void checkLists(const ScoreMatrix& matrix, attn::CheckBoundsOp op, const KeyLists& lists,
                       Scalar needed) {
  Emitter& emit = matrix.plan.emit;
  auto lookAtRun = [&](const ScorePlace& first) {
    emit.forEach(first.key, first.key + KeyList::positionsPerWord, 1, [&](Scalar position) {
      const ScorePlace place = first.movedTo(attn::Side::Key, position);
      const Scalar faults = matrix.evaluate(op.getFaults().getDefiningOp<attn::MaskOp>().getKeep(), place)[0];
      emit.when(place.keys.list->names(position) && faults, [&] { reportFault(matrix, op, place); });
    });
  };
  matrix.plan.run("check_bounds", {lists.forEachRun(matrix.heads, lookAtRun)}, needed);
}

void tileNode(PlanBuilder& plan, attn::CheckBoundsOp op) {
  Emitter& emit = plan.emit;
  const Scalar one = emit.i64(1);
  const ScoreMatrix matrix(plan, ShapingOperands::of(op));
  const Scalar needed = ne(plan.host({.kind = tile::HostValue::MayFault, .id = op.getNode()}), 0);
  if (attn::listsKeys(op.getMask()))
    return checkLists(matrix, op, *Mask(matrix, op.getMask(), emit.boolean(true)).keyLists, needed);
  const Mask faults(matrix, op.getFaults(), needed);
  const Mask mask(matrix, op.getMask(), emit.boolean(true));
  const int lanes = plan.target.waveSize;
  const Scalar strips = minOf(ceilDiv(matrix.keys.capacity(), lanes * granule), mostStrips);

  auto lookAtSquare = [&](ScorePlace place, const Span& queries, Scalar firstKey) {
    emit.forEach(queries.first, queries.last + 1, lanes / granule, [&](Scalar row) {
      place.query = minOf(row + plan.lane() / granule, queries.last);
      place.key = minOf(firstKey + plan.lane() % granule, place.keys.length - 1);
      emit.when(faults.keeps(place, firstKey, granule) && mask.isListed(place),
                [&] { reportFault(matrix, op, place); });
    });
  };
  const Scalars domain{op.getEachHead() ? matrix.heads : minOf(matrix.heads, 1),
                       matrix.queries.blockCount(granule, one), choose(needed, strips, 0), emit.i64(lanes)};
  plan.forEachPoint("check_bounds", domain, [&](ArrayRef<Scalar> point) {
    const RowBlock block = matrix.queries.locate(point[1].i32(), granule, one);
    emit.when(block.first < block.sequence.length, [&] {
      const ScorePlace place = matrix.cornerOf(block.sequence.batch, (matrix.heads - 1 - point[0]).i32());
      const Scalar length = place.keys.length;
      const Span queries{block.first, minOf(block.first + granule, block.sequence.length) - 1, granule};
      emit.forEach(point[2].i32() * (lanes * granule), length, strips.i32() * (lanes * granule),
                   [&](Scalar start) {
                     const Scalar exists = start + plan.lane() * granule < length;
                     const Scalar first = choose(exists, start + plan.lane() * granule, start);
                     const Span keys{first, minOf(first + granule, length) - 1, granule};
                     forEachLane(ballot(exists && faults.test(place, {queries, keys}).mayKeep), {},
                                 [&](Scalar square, ValueRange) {
                                   lookAtSquare(place, queries, start + square * granule);
                                   return Values();
                                 });
                   });
    });
  });
}

} // namespace samebits::passes
