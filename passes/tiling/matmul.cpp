// A matrix product. The depth is cut into parts, each of which is summed from zero, and those sums are added
// in order. So a row's bits depend neither on the other rows, nor on the size of a block, nor on whether one
// workgroup takes all the parts of a block.

#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/epilogue.h"
#include "passes/tiling/nodes.h"
#include "passes/tiling/product_schedule.h"
#include "passes/tiling/row_groups.h"
#include "passes/tiling/tensor_map.h"

namespace samebits::passes {
namespace {

/// Blocks are taken down a band of so many before the next column, so that the cache holds both operands.
constexpr int bandHeight = 16;

class Product {
public:
  Product(PlanBuilder& plan, attn::MatmulOp op)
      : plan(plan), emit(plan.emit), op(op), epilogue(plan, op.getOut()), groups(groupsOf(plan, op)),
        shape(plan.shapeOf(op.getType().getDims())) {
    lhs = matrixOf(plan.viewOf(op.getLhs())).copyIn().view;
    depth = op.getLhsByRows() ? lhs.shape[0] : plan.viewOf(op.getLhs()).shape.back();
    partLength = roundUp(ceilDiv(maxOf(depth, 1), op.getParts()), attn::partStep);
    const bool isAsynchronous = plan.target.multipliesAsynchronously && !lhs.element.isF32();
    lhsByRows = op.getLhsByRows() && op.getRhsByRows() && isAsynchronous;
    if (op.getLhsByRows() && !lhsByRows)
      transposeLhs();
    const bool stacksRhs = op.getGrouped() && !op.getLhsByRows();
    rhs = matrixOf(plan.viewOf(op.getRhs()), stacksRhs).copyIn().view;
    if (op.getBias())
      bias = plan.viewOf(op.getBias());
    for (const Value operand : epilogue.operands())
      operands.push_back(matrixOf(plan.viewOf(operand)).copyIn().view);
    AlignedRows alignedOut = matrixOf(plan.define(epilogue.stored()));
    out = alignedOut.view;
    const Scalar longestRow =
        maxOf(maxOf(out.shape[1], rhs.shape.back()), lhsByRows ? lhs.shape[1] : emit.i64(0));
    plan.require(maxOf(maxOf(out.shape[0], depth), groups.count()) <= attn::maxSequenceLength &&
                     longestRow <= maxPitch / rhs.elementBytes(),
                 "linear takes at most 2^29 rows, of at most 8 MiB each");
    launch(productSchedules(plan.target, op, epilogue.exists()));
    alignedOut.copyOut();
  }

private:
  static RowGroups groupsOf(PlanBuilder& plan, attn::MatmulOp op) {
    const Scalars dims = plan.viewOf(op.getLhs()).shape;
    const attn::TensorType stacked = op.getLhsByRows() ? op.getType() : op.getRhs().getType();
    return {plan, productOf(plan.emit, ArrayRef(dims).drop_back()),
            plan.extentOf(op.getGrouped() ? stacked.getDims().front() : 1), op.getOffsets()};
  }

  AlignedRows matrixOf(const View& view, bool isStacked = false) const {
    return {plan, view, view.rank() - 2, isStacked ? AlignedRows::AsGiven : AlignedRows::Flattened};
  }

  int perVector() const { return tile::vectorBytes / lhs.elementBytes(); }

  /// Each group's columns start at a whole vector, and zeros fill the gaps.
  void transposeLhs() {
    const View given = lhs;
    lhs = plan.allocate(
        lhs.element, {plan.viewOf(op.getLhs()).shape.back(), groups.blockCount(perVector()) * perVector()});
    plan.forEachPoint("transpose", lhs.shape, [&](ArrayRef<Scalar> point) {
      const RowGroups::Rows rows = groups.block(point[1].i32() / perVector(), perVector());
      const Scalar row = rows.first + point[1].i32() % perVector();
      lhs.write(point, given.read({row, point[0]}, row >= 0 && row < rows.end));
    });
  }

  void launch(ArrayRef<ProductSchedule> schedules) {
    // Where groups share out the depth, each has a matrix of the result.
    const RowGroups rowsOfOut =
        op.getLhsByRows() ? RowGroups(plan, out.shape[0], groups.count(), Value()) : groups;
    // With fewer rows than groups, the rest are empty.
    const ProductSize size{
        rowsOfOut.averageLength(), minOf(groups.count(), out.shape[0]), out.shape[1], depth, partLength,
        lhs.elementBytes()};
    Scalar cheapest = emit.i64(0);
    Scalar least = emit.i64(INT64_MAX);
    for (auto [index, each] : llvm::enumerate(schedules)) {
      const Scalar cost = each.costOf(plan.target, size);
      cheapest = choose(cost < least, emit.i64(static_cast<int64_t>(index)), cheapest);
      least = minOf(cost, least);
    }
    for (auto [index, each] : llvm::enumerate(schedules)) {
      schedule = each;
      if (const Scalar isChosen = eq(cheapest, index); isChosen.constant() != 0)
        launch(rowsOfOut, isChosen);
    }
  }

  void launch(const RowGroups& rowsOfOut, Scalar needed) {
    const Scalar down = roundUp(rowsOfOut.blockCount(schedule.rows), schedule.multicasts ? 2 : 1);
    const Scalar across = ceilDiv(out.shape[1], schedule.width);
    const Scalar shares = schedule.splitsDepth ? ceilDiv(depth, partLength) : emit.i64(1);
    if (schedule.splitsDepth)
      partSums = plan.allocateIf(needed, emit.getF32Type(), {shares, out.shape[0], out.shape[1]});
    plan.forWork("matmul", choose(needed, down * across * shares, 0), schedule, [&](Scalar item) {
      groups.checkOffset(item);
      const Scalar number = item / shares.i32();
      const Scalar band = number / (across.i32() * bandHeight);
      const Scalar inBand = number - band * across.i32() * bandHeight;
      const Scalar height = minOf(down.i32() - band * bandHeight, bandHeight);
      own = rowsOfOut.block(band * bandHeight + inBand % height, schedule.rows);
      firstColumn = inBand / height * schedule.width;
      emit.when(rowsOfOut.isRagged() ? own.first >= 0 && own.first < own.end : emit.boolean(true),
                [&] { buildKernel(item % shares.i32()); });
    });
    if (schedule.splitsDepth)
      addParts(needed);
  }

  RowPlace rowIn(const View& view, Scalar row, Scalar column) const {
    return {view.addressOf({own.first + row, column}), own.first + row < own.end};
  }

  /// A tensor map fills in zeros only past the edge of all that it spans.
  Scalar fitsMap(Scalar first, Scalar end) {
    const Scalar isWhole = first + schedule.tile <= end;
    if (op.getGrouped())
      return isWhole;
    return op.getParts() > 1 ? isWhole || end >= depth.i32() : emit.boolean(true);
  }

  /// The depths from `first` to `end`, of `count` positions from `other` on.
  Value stage(Tiles& tiles, const View& view, bool byRows, Scalar first, Scalar end, Scalar other,
              int count) {
    Scalars corner{byRows ? first : other, byRows ? other : first};
    if (view.rank() == 3)
      corner.insert(corner.begin(), own.group);
    const ArrayRef<Scalar> extents = ArrayRef(view.shape).take_back(2);
    const Scalar depths = minOf((byRows ? end : roundUp(end, perVector())) - first, schedule.tile);
    const Scalar others = minOf(extents[byRows].i32() - other, count);
    const bool isMulticast = schedule.multicasts && &view == &rhs;
    const int rows = byRows ? schedule.tile : count;
    return tiles.stage(view.element, rows, byRows ? count : schedule.tile,
                       {view.addressOf(corner), (view.strides[view.rank() - 2] * view.elementBytes()).i32(),
                        byRows ? depths : others, byRows ? others : depths,
                        mapTile(plan, view, corner, isMulticast ? rows / 2 : rows, fitsMap(first, end)),
                        Type(), isMulticast});
  }

  Value step(Tiles& tiles, Scalar first, Scalar end, Value sum) {
    const Value right = stage(tiles, rhs, op.getRhsByRows(), first, end, firstColumn, schedule.width);
    const Scalar row = op.getLhsByRows() ? own.first - own.group * shape[shape.size() - 2].i32() : own.first;
    if (lhsByRows)
      return tiles.transposedMatmul(stage(tiles, lhs, true, first, end, row, schedule.rows), right, sum);
    const Scalar column = first + lhsShift;
    const Value left = tiles.load(
        lhs.element, schedule.tile, roundUp(end - first, perVector()),
        [&](Scalar number) {
          return RowPlace{lhs.addressOf({row + number, column}), own.first + number < own.end};
        },
        mapTile(plan, lhs, {row, column}, schedule.rows, fitsMap(first, end), /*needsZeroRows=*/false));
    return op.getRhsByRows() ? tiles.matmul(left, right, sum) : tiles.dotRows(left, right, sum);
  }

  Value sumFromZero(Tiles& tiles, Scalar begin, Scalar end) {
    return emit.loop(begin, end, schedule.sweepLength(), tiles.zeros(schedule.width),
                     [&](Scalar start, ValueRange carried) {
                       const Scalar count = minOf(ceilDiv(end - start, schedule.tile), schedule.sweepTiles);
                       return tiles.sweep(
                           (emit.i64(1) << count) - 1, false, carried, [&](Scalar bit, ValueRange soFar) {
                             return Values{step(tiles, start + bit * schedule.tile, end, soFar[0])};
                           });
                     })[0];
  }

  Value sumOfPart(Tiles& tiles, Scalar part) {
    const Scalar length = partLength.i32();
    return sumFromZero(tiles, part * length, minOf((part + 1) * length, depth.i32()));
  }

  Value sumOfAll(Tiles& tiles) {
    if (op.getLhsByRows()) {
      const RowGroups::Rows rows = groups.at(own.group);
      lhsShift = groups.firstBlockOf(rows, perVector()) * perVector() - rows.first;
      return sumFromZero(tiles, rows.first, rows.end);
    }
    const Scalar hasWeight = groups.isRagged() ? own.group < groups.count().i32() : emit.boolean(true);
    if (op.getParts() == 1)
      return sumFromZero(tiles, emit.i32(0), choose(hasWeight, depth.i32(), 0));
    return emit.loop(0, choose(hasWeight, ceilDiv(depth, partLength).i32(), 0), 1,
                     tiles.zeros(schedule.width), [&](Scalar part, ValueRange total) {
                       return Values{tiles.map({total[0], sumOfPart(tiles, part)},
                                               [](ArrayRef<Scalar> x) { return x[0] + x[1]; })};
                     })[0];
  }

  Scalar biasAt(Scalar column) const {
    return bias ? bias->read(column, column < bias->shape[0]) : emit.f32(0);
  }

  Scalars indicesOfRow(Scalar row) const {
    Scalars indices(shape.size() - 1);
    row = minOf(row, out.shape[0].i32() - 1);
    for (size_t axis = indices.size(); axis-- > 0; row = row / shape[axis].i32())
      indices[axis] = row % shape[axis].i32();
    return indices;
  }

  void store(Tiles& tiles, Value sum, const View& view) {
    tiles.store(sum, view.element, view.shape[1].i32() - firstColumn,
                [&](Scalar row) { return rowIn(view, row, firstColumn); });
  }

  void buildKernel(Scalar share) {
    Tiles tiles(emit, schedule.rows);
    lhsShift = emit.i32(0);
    if (schedule.splitsDepth)
      return store(tiles, sumOfPart(tiles, share), partSums.at(share));
    Value sum = sumOfAll(tiles);
    const Value offsets = tiles.map(tiles.columnNumbers(schedule.width, firstColumn),
                                    [&](ArrayRef<Scalar> x) { return biasAt(x[0]); });
    sum = tiles.map({sum, offsets}, [](ArrayRef<Scalar> x) { return x[0] + x[1]; });
    if (epilogue.exists()) {
      const Values loaded = llvm::map_to_vector(operands, [&](const View& view) {
        return tiles.load(view.element, schedule.width, view.shape[1].i32() - firstColumn,
                          [&](Scalar row) { return rowIn(view, row, firstColumn); });
      });
      sum = epilogue.apply(tiles, {sum, {}, loaded}, tiles.rowNumbers(own.first), firstColumn,
                           [&](Scalar row) { return indicesOfRow(row); });
    }
    store(tiles, sum, out);
  }

  /// What `sumOfAll` and `buildKernel` do with the parts, for those that other workgroups have summed.
  void addParts(Scalar needed) {
    plan.forEachPoint(
        "add_parts", {choose(needed, out.shape[0], 0), out.shape[1]}, [&](ArrayRef<Scalar> point) {
          Scalar sum = emit.f32(0);
          for (const int part : llvm::seq<int>(static_cast<int>(op.getParts())))
            sum = sum + partSums.at(emit.i32(part)).read(point, partSums.shape[0] > part);
          Scalars known{sum + biasAt(point[1]), emit.f32(0)};
          for (const View& operand : operands)
            known.push_back(operand.read(point, point[1] < operand.shape[1]));
          out.write(point, epilogue.exists()
                               ? epilogue.apply(known, indicesOfRow(point[0].i32()), point[1].i32())
                               : known[0]);
        });
  }

  PlanBuilder& plan;
  Emitter& emit;
  attn::MatmulOp op;
  Epilogue epilogue;
  RowGroups groups; ///< Of the rows of the given `lhs`.
  Scalars shape;
  bool lhsByRows = false; ///< As it is staged.
  View lhs;
  View rhs;
  View out;
  std::optional<View> bias;
  SmallVector<View> operands; ///< Of the epilogue.
  Scalar depth;
  Scalar partLength;
  // Of the kernel that is being built.
  ProductSchedule schedule;
  View partSums;
  RowGroups::Rows own; ///< Of the result.
  Scalar firstColumn;
  Scalar lhsShift; ///< From a depth to its column.
};

} // namespace

void tileNode(PlanBuilder& plan, attn::MatmulOp op) {
  const Product product(plan, op);
}

} // namespace samebits::passes
