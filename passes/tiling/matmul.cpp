// A matrix product. A workgroup owns a block of the result and walks the whole depth in order, so a row's
// bits depend neither on the other rows nor on the size of the block.

#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/epilogue.h"
#include "passes/tiling/nodes.h"
#include "passes/tiling/schedule.h"
#include "passes/tiling/tensor_map.h"

namespace samebits::passes {
namespace {

/// Blocks are taken down a band of so many before the next column, so that the cache holds both operands.
constexpr int bandHeight = 16;

class Product {
public:
  Product(PlanBuilder& plan, attn::MatmulOp op)
      : plan(plan), emit(plan.emit), epilogue(plan, op.getOut()), rhsByRows(op.getRhsByRows()) {
    auto matrixOf = [&](const View& view) {
      return AlignedRows(plan, view, view.rank() - 2, AlignedRows::Flattened);
    };
    lhs = matrixOf(plan.viewOf(op.getLhs())).copyIn().view;
    const bool isAsynchronous = plan.target.multipliesAsynchronously && !lhs.element.isF32();
    lhsByRows = op.getLhsByRows() && rhsByRows && isAsynchronous;
    if (op.getLhsByRows() && !lhsByRows) {
      const View transposed = lhs.permuted({1, 0});
      lhs = plan.allocate(lhs.element, {plan.viewOf(op.getLhs()).shape.back(),
                                        roundUp(lhs.shape[0], tile::vectorBytes / lhs.elementBytes())});
      plan.copy(emit.boolean(true), transposed, lhs);
    }
    rhs = matrixOf(plan.viewOf(op.getRhs())).copyIn().view;
    if (op.getBias())
      bias = plan.viewOf(op.getBias());
    for (const Value operand : epilogue.operands())
      operands.push_back(matrixOf(plan.viewOf(operand)).copyIn().view);
    shape = plan.shapeOf(op.getType().getDims());
    AlignedRows alignedOut = matrixOf(plan.define(epilogue.stored()));
    out = alignedOut.view;
    const Scalar longestRow =
        maxOf(maxOf(out.shape[1], rhs.shape[1]), lhsByRows ? lhs.shape[1] : emit.i64(0));
    plan.require(maxOf(out.shape[0], depth()) <= attn::maxSequenceLength &&
                     longestRow <= maxPitch / rhs.elementBytes(),
                 "linear takes at most 2^29 rows, of at most 8 MiB each");
    launch(productSchedules(plan.target, lhs.element, out.shape[1].constant(), rhsByRows, epilogue.exists()));
    alignedOut.copyOut();
  }

private:
  Scalar depth() const { return lhs.shape[lhsByRows ? 0 : 1]; }

  /// Takes the first schedule that has enough blocks, or else the last.
  void launch(ArrayRef<ProductSchedule> schedules) {
    Scalar isOpen = emit.boolean(true);
    for (const ProductSchedule& each : schedules) {
      schedule = each;
      const Scalar down = ceilDiv(out.shape[0], schedule.rows);
      const Scalar across = ceilDiv(out.shape[1], schedule.width);
      const Scalar suits = &each == &schedules.back()
                               ? emit.boolean(true)
                               : down * across >= schedule.leastBlocks && out.shape[0] > schedule.rows / 2;
      plan.forWork("matmul", choose(isOpen && suits, down * across, 0), schedule, [&](Scalar item) {
        const Scalar band = item / (across.i32() * bandHeight);
        const Scalar inBand = item - band * across.i32() * bandHeight;
        const Scalar height = minOf(down.i32() - band * bandHeight, bandHeight);
        firstRow = (band * bandHeight + inBand % height) * schedule.rows;
        firstColumn = inBand / height * schedule.width;
        Tiles tiles(emit, schedule.rows);
        buildKernel(tiles);
      });
      isOpen = isOpen && !suits;
    }
  }

  RowPlace rowIn(const View& view, Scalar row, Scalar column) const {
    return {view.addressOf({firstRow + row, column}), firstRow + row < out.shape[0].i32()};
  }

  Value stage(Tiles& tiles, const View& view, Scalar row, Scalar column, int rows, int columns) {
    return tiles.stage(view.element, rows, columns,
                       {view.addressOf({row, column}), (view.strides[0] * view.elementBytes()).i32(),
                        minOf(view.shape[0].i32() - row, rows), minOf(view.shape[1].i32() - column, columns),
                        mapTile(plan, view, {row, column}, rows, emit.boolean(true))});
  }

  Value step(Tiles& tiles, Scalar first, Value sum) {
    const Value right = rhsByRows ? stage(tiles, rhs, first, firstColumn, schedule.tile, schedule.width)
                                  : stage(tiles, rhs, firstColumn, first, schedule.width, schedule.tile);
    if (lhsByRows)
      return tiles.transposedMatmul(stage(tiles, lhs, first, firstRow, schedule.tile, schedule.rows), right,
                                    sum);
    const Value left = tiles.load(
        lhs.element, schedule.tile, lhs.shape[1].i32() - first,
        [&](Scalar number) { return rowIn(lhs, number, first); },
        mapTile(plan, lhs, {firstRow, first}, schedule.rows, emit.boolean(true), /*needsZeroRows=*/false));
    return rhsByRows ? tiles.matmul(left, right, sum) : tiles.dotRows(left, right, sum);
  }

  Value finish(Tiles& tiles, Value sum) {
    const Values loaded = llvm::map_to_vector(operands, [&](const View& view) {
      return tiles.load(view.element, schedule.width, view.shape[1].i32() - firstColumn,
                        [&](Scalar row) { return rowIn(view, row, firstColumn); });
    });
    return epilogue.apply(tiles, {sum, {}, loaded}, tiles.rowNumbers(firstRow), firstColumn, [&](Scalar row) {
      Scalars indices(shape.size() - 1);
      row = minOf(row, out.shape[0].i32() - 1);
      for (size_t axis = indices.size(); axis-- > 0; row = row / shape[axis].i32())
        indices[axis] = row % shape[axis].i32();
      return indices;
    });
  }

  void buildKernel(Tiles& tiles) {
    const Scalar end = depth().i32();
    Value sum = emit.loop(
        0, end, schedule.sweepLength(), tiles.zeros(schedule.width), [&](Scalar start, ValueRange carried) {
          const Scalar count = minOf(ceilDiv(end - start, schedule.tile), schedule.sweepTiles);
          return tiles.sweep((emit.i64(1) << count) - 1, false, carried, [&](Scalar bit, ValueRange soFar) {
            return Values{step(tiles, start + bit * schedule.tile, soFar[0])};
          });
        })[0];
    const Value offsets =
        tiles.map(tiles.columnNumbers(schedule.width, firstColumn), [&](ArrayRef<Scalar> x) {
          return bias ? bias->read(x, x[0] < bias->shape[0]) : emit.f32(0);
        });
    sum = tiles.map({sum, offsets}, [](ArrayRef<Scalar> x) { return x[0] + x[1]; });
    if (epilogue.exists())
      sum = finish(tiles, sum);
    tiles.store(sum, out.element, out.shape[1].i32() - firstColumn,
                [&](Scalar row) { return rowIn(out, row, firstColumn); });
  }

  PlanBuilder& plan;
  Emitter& emit;
  Epilogue epilogue;
  bool lhsByRows = false;
  bool rhsByRows;
  View lhs;
  View rhs;
  View out;
  std::optional<View> bias;
  SmallVector<View> operands; ///< Of the epilogue.
  Scalars shape;
  // Of the kernel that is being built.
  ProductSchedule schedule;
  Scalar firstRow;
  Scalar firstColumn;
};

} // namespace

void tileNode(PlanBuilder& plan, attn::MatmulOp op) {
  const Product product(plan, op);
}

} // namespace samebits::passes
