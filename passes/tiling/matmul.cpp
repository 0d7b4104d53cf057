// A matrix product. A workgroup owns a block of the result and walks the whole depth in order, so a row's
// bits do not depend on the other rows.

#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/epilogue.h"
#include "passes/tiling/nodes.h"
#include "passes/tiling/schedule.h"
#include "passes/tiling/tensor_map.h"

namespace samebits::passes {
namespace {

constexpr int widestBlock = 128;
constexpr int depthBytes = 128;

class Product {
public:
  Product(PlanBuilder& plan, attn::MatmulOp op)
      : plan(plan), emit(plan.emit), schedule(plainSchedule(plan.target)), tiles(emit, schedule.rows),
        epilogue(plan, op.getOut()), rhsByRows(op.getRhsByRows()) {
    auto matrixOf = [&](const View& view) {
      return AlignedRows(plan, view, view.rank() - 2, AlignedRows::Flattened);
    };
    lhs = matrixOf(plan.viewOf(op.getLhs())).copyIn().view;
    if (op.getLhsByRows()) {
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
    plan.require(maxOf(out.shape[0], lhs.shape[1]) <= attn::maxSequenceLength &&
                     maxOf(out.shape[1], rhs.shape[1]) <= maxPitch / rhs.elementBytes(),
                 "linear takes at most 2^29 rows, of at most 8 MiB each");

    width = static_cast<int>(llvm::PowerOf2Ceil(
        std::clamp<int64_t>(out.shape[1].constant().value_or(widestBlock), columnStep, widestBlock)));
    schedule.tile = depthBytes / lhs.elementBytes();
    schedule.sweepTiles = 32;
    const Scalar across = ceilDiv(out.shape[1], width);
    plan.forWork("matmul", ceilDiv(out.shape[0], schedule.rows) * across, schedule, [&](Scalar item) {
      firstRow = item / across.i32() * schedule.rows;
      firstColumn = item % across.i32() * width;
      buildKernel();
    });
    alignedOut.copyOut();
  }

private:
  RowPlace rowIn(const View& view, Scalar row, Scalar column) const {
    return {view.addressOf({firstRow + row, column}), firstRow + row < out.shape[0].i32()};
  }

  Value step(Scalar first, Value sum) {
    const Scalar row = rhsByRows ? first : firstColumn;
    const Scalar column = rhsByRows ? firstColumn : first;
    const int rows = rhsByRows ? schedule.tile : width;
    const int columns = rhsByRows ? width : schedule.tile;
    const Value right =
        tiles.stage(rhs.element, rows, columns,
                    {rhs.addressOf({row, column}), (rhs.strides[0] * rhs.elementBytes()).i32(),
                     minOf(rhs.shape[0].i32() - row, rows), minOf(rhs.shape[1].i32() - column, columns),
                     mapTile(plan, rhs, {row, column}, rows, emit.boolean(true))});
    const Value left = tiles.load(
        lhs.element, schedule.tile, lhs.shape[1].i32() - first,
        [&](Scalar number) { return rowIn(lhs, number, first); },
        mapTile(plan, lhs, {firstRow, first}, schedule.rows, emit.boolean(true)));
    return rhsByRows ? tiles.matmul(left, right, sum) : tiles.dotRows(left, right, sum);
  }

  Value finish(Value sum) {
    const Values loaded = llvm::map_to_vector(operands, [&](const View& view) {
      return tiles.load(view.element, width, view.shape[1].i32() - firstColumn,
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

  void buildKernel() {
    const Scalar depth = lhs.shape[1].i32();
    Value sum = emit.loop(
        0, depth, schedule.sweepLength(), tiles.zeros(width), [&](Scalar start, ValueRange carried) {
          const Scalar count = minOf(ceilDiv(depth - start, schedule.tile), schedule.sweepTiles);
          return tiles.sweep((emit.i64(1) << count) - 1, false, carried, [&](Scalar bit, ValueRange soFar) {
            return Values{step(start + bit * schedule.tile, soFar[0])};
          });
        })[0];
    const Value offsets = tiles.map(tiles.columnNumbers(width, firstColumn), [&](ArrayRef<Scalar> x) {
      return bias ? bias->read(x, x[0] < bias->shape[0]) : emit.f32(0);
    });
    sum = tiles.map({sum, offsets}, [](ArrayRef<Scalar> x) { return x[0] + x[1]; });
    if (epilogue.exists())
      sum = finish(sum);
    tiles.store(sum, out.element, out.shape[1].i32() - firstColumn,
                [&](Scalar row) { return rowIn(out, row, firstColumn); });
  }

  PlanBuilder& plan;
  Emitter& emit;
  Schedule schedule;
  Tiles tiles;
  Epilogue epilogue;
  bool rhsByRows;
  int width = 0;
  View lhs;
  View rhs;
  View out;
  std::optional<View> bias;
  SmallVector<View> operands; ///< Of the epilogue.
  Scalars shape;
  Scalar firstRow;
  Scalar firstColumn;
};

} // namespace

void tileNode(PlanBuilder& plan, attn::MatmulOp op) {
  const Product product(plan, op);
}

} // namespace samebits::passes
