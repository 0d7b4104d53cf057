// Each load that varies by row and by column becomes a load of whole rows, as the query's own would be, whose
// columns are then moved in registers. The rest of the map is evaluated as it stands.

#include "passes/tiling/prologue.h"

#include "ir/halves.h"
#include "passes/graph/query_tables.h"
#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/query_block.h"
#include "passes/tiling/row_loads.h"

namespace samebits::passes {
namespace {

/// Of the float ops that a lane repeats for each element.
constexpr int mostOps = 48;
/// Of those that take a tile of registers.
constexpr size_t mostLoads = 6;

/// The columns of the tile that serves a load.
struct Columns {
  int first = 0;
  int count = 0;

  static Columns of(const RowLoad& load) {
    const int first = *llvm::min_element(load.columns) / columnStep * columnStep;
    return {first, paddedColumns(*llvm::max_element(load.columns) + 1 - first)};
  }
  bool operator==(const Columns&) const = default;
};

/// With asynchronous products, a wave has no registers set aside for its query.
int widestQuery(const Target& target) {
  return target.multipliesAsynchronously ? attn::widestSum / 2 : attn::widestSum;
}

/// The map's loads by rows, unless it is too costly for a prologue.
std::optional<SmallVector<RowLoad>> loadsIfCheap(attn::MapOp map) {
  Block& body = map.getElement().front();
  const RowLoads rows(map);
  const auto ops = llvm::count_if(body.without_terminator(), [&](Operation& op) {
    return rows.variesByColumn(op.getResult(0)) && op.getResult(0).getType().isFloat();
  });
  if (ops > mostOps || std::ssize(body.getOperations()) > 8L * mostOps ||
      llvm::range_size(body.getOps<attn::LoadOp>()) > 2 * mostLoads)
    return std::nullopt;
  auto loads = rows.find();
  auto isWide = [&](const RowLoad& load) {
    return Columns::of(load).count > 2 * paddedColumns(map.getType().getDims().back());
  };
  return loads && loads->size() <= mostLoads && llvm::none_of(*loads, isWide) ? loads : std::nullopt;
}

/// A query with a list has few rows, and would pay for a whole tile of them.
bool isQueryOfBlocks(mlir::OpOperand& use) {
  auto attention = dyn_cast<attn::AttentionOp>(use.getOwner());
  return isQuery(use) && !(attention && attn::listsKeys(attention.getMask()));
}

std::optional<SmallVector<RowLoad>> loadsIfFeedsQueries(const Target& target, attn::MapOp map) {
  if (map->use_empty() || map.getEpilogue() || !llvm::all_of(map->getUses(), isQueryOfBlocks) ||
      map.getType().getDims().back() > widestQuery(target))
    return std::nullopt;
  return loadsIfCheap(map);
}

bool haveOneRow(const RowLoad& a, const RowLoad& b) {
  return a.tensor() == b.tensor() && a.steps == b.steps && llvm::equal(a.row(), b.row());
}

Scalar clamped(Scalar index, Scalar extent) {
  return maxOf(minOf(index, extent - 1), 0);
}

} // namespace

/// One map, with all that it loads by rows.
class Prologue::Step {
public:
  /// Gives the indices of the map's row that stands at a place in the tile.
  using RowAt = function_ref<Scalars(Scalar place)>;

  Step(PlanBuilder& plan, attn::MapOp map)
      : plan(plan), emit(plan.emit), map(map), width(map.getType().getDims().back()),
        loads(RowLoads(map).find().value_or(SmallVector<RowLoad>())) {
    for (const RowLoad& each : loads) {
      if (views.contains(each.tensor()) || earlier.contains(each.tensor()))
        continue;
      if (auto source = each.tensor().getDefiningOp<attn::MapOp>(); source && takes(plan.target, source))
        earlier[source] = std::make_shared<Step>(plan, source);
      else
        views[each.tensor()] = AlignedRows(plan, plan.viewOf(each.tensor()), -1).copyIn().view;
    }
  }

  /// Of a row that indexes a view by head.
  Scalars inOwnOrder(ArrayRef<Scalar> row) const {
    return llvm::map_to_vector(map.getType().getRank() == 3 ? Scalars{row[2], row[1]} : Scalars(row),
                               [](Scalar index) { return index.unsignedI64(); });
  }

  /// In the map's type, with zeros past its last column.
  Value compute(Tiles& tiles, RowAt rowAt) const {
    const int padded = paddedColumns(width);
    Values inputs{tiles.rowNumbers(emit.i32(0)), tiles.columnNumbers(padded, emit.i32(0))};
    Values loaded;
    for (const RowLoad& each : loads) {
      const Columns columns = columnsOf(each);
      const auto* const same = llvm::find_if(loads, [&](const RowLoad& other) {
        return haveOneRow(each, other) && columnsOf(other) == columns;
      });
      loaded.push_back(same != &each ? loaded[same - loads.begin()]
                                     : tiles.convert(rowsOf(each, tiles, rowAt), emit.getF32Type()));
      inputs.push_back(tiles.pick(loaded.back(), llvm::map_to_vector(llvm::seq(padded), [&](int column) {
                                    return each.columns[column % width] - columns.first;
                                  })));
    }
    const Value result = tiles.map(inputs, [&](ArrayRef<Scalar> x) {
      return evaluate(rowAt(x[0]), x[1], padded > width,
                      [&](const RowLoad& each, ArrayRef<Scalar>) { return x[2 + (&each - loads.begin())]; });
    });
    return tiles.convert(result, map.getType().getElementType());
  }

  Scalar computeAt(ArrayRef<Scalar> row, Scalar column) const {
    return evaluate(row, column, /*mayOverhang=*/true, [&](const RowLoad& each, ArrayRef<Scalar> indices) {
      const auto found = earlier.find(each.tensor());
      if (found == earlier.end())
        return Scalar();
      const Scalar element =
          found->second->computeAt(inside(each, indices.drop_back()), maxOf(indices.back(), 0));
      const Type type = attn::typeOf(each.tensor()).getElementType();
      return isShortFloat(type) ? widenHalf(type, roundPair(type, element, element), 0) : element;
    });
  }

private:
  /// `onLoad` may give the element for one of `loads`, from its indices.
  Scalar evaluate(ArrayRef<Scalar> row, Scalar column, bool mayOverhang,
                  function_ref<Scalar(const RowLoad&, ArrayRef<Scalar>)> onLoad) const {
    Scalars point(row);
    point.push_back((mayOverhang ? minOf(column, width - 1) : column).unsignedI64());
    auto substitute = [&](Operation* op, ValueRange operands) -> std::optional<Values> {
      const auto* const found = llvm::find_if(loads, [&](const RowLoad& each) { return each.load == op; });
      const Scalar element =
          found == loads.end() ? Scalar() : onLoad(*found, emit.wrap(operands.drop_front(2)));
      if (!element.isSet())
        return std::nullopt;
      return Values{choose(emit.wrap(operands[1]), element, 0)};
    };
    const Scalar element = plan.evaluateAt(map.getElement(), point, substitute)[0];
    return mayOverhang ? choose(column < width, element, 0) : element;
  }

  Columns columnsOf(const RowLoad& each) const {
    return earlier.contains(each.tensor()) ? Columns{0, paddedColumns(width)} : Columns::of(each);
  }

  /// The nearest row of the load's tensor. The load's own guard discards it, if it is another.
  Scalars inside(const RowLoad& each, ArrayRef<Scalar> row) const {
    Scalars indices;
    for (auto [index, dim] : llvm::zip(row, attn::typeOf(each.tensor()).getDims()))
      indices.push_back(clamped(index, plan.extentOf(dim)));
    return indices;
  }

  /// Which row of its tensor a load reads, for one row of the map.
  Scalars rowReadBy(const RowLoad& each, ArrayRef<Scalar> row) const {
    Scalars found;
    evaluate(row, emit.i32(0), /*mayOverhang=*/false, [&](const RowLoad& other, ArrayRef<Scalar> indices) {
      if (&other == &each)
        found = inside(each, indices.drop_back());
      return emit.f32(0);
    });
    return found;
  }

  Value rowsOf(const RowLoad& each, Tiles& tiles, RowAt rowAt) const {
    if (const auto found = earlier.find(each.tensor()); found != earlier.end())
      return found->second->compute(tiles, [&](Scalar place) { return rowReadBy(each, rowAt(place)); });
    const View& view = views.at(each.tensor());
    const Columns columns = columnsOf(each);
    const Scalar left = view.shape.back() - (columns.first + each.furthest);
    return tiles.load(view.element, columns.count, minOf(left, columns.count), [&](Scalar place) {
      const Scalars row = rowAt(place);
      Scalars indices = rowReadBy(each, row);
      indices.push_back(emit.i64(columns.first));
      for (auto [step, index] : llvm::zip_equal(each.steps, row))
        indices.back() = indices.back() + index * step;
      return RowPlace{view.addressOf(indices), productOf(emit, view.shape) > 0};
    });
  }

  PlanBuilder& plan;
  Emitter& emit;
  mutable attn::MapOp map;
  int64_t width;
  SmallVector<RowLoad> loads;
  DenseMap<Value, View> views;
  DenseMap<Value, std::shared_ptr<Step>> earlier;
};

bool Prologue::takes(const Target& target, attn::MapOp map) {
  if (map->use_empty() || map.getEpilogue())
    return false;
  auto reader = dyn_cast<attn::MapOp>(map->user_begin()->getParentOp());
  if (!reader)
    return loadsIfFeedsQueries(target, map).has_value();
  // As a norm is read by RoPE: by one row at a time, and by nothing else.
  auto loads = loadsIfFeedsQueries(target, reader).value_or(SmallVector<RowLoad>());
  llvm::erase_if(loads, [&](const RowLoad& each) { return each.tensor() != map; });
  return map.getType().getDims() == reader.getType().getDims() && loads.size() == map.getOut().getNumUses() &&
         llvm::all_of(
             loads, [&](const RowLoad& each) { return haveOneRow(each, loads[0]) && each.furthest == 0; }) &&
         loadsIfCheap(map);
}

View Prologue::standIn(PlanBuilder& plan, attn::MapOp map) {
  const Type element = map.getType().getElementType();
  Scalars shape = plan.shapeOf(map.getType().getDims());
  shape.back() = roundUp(shape.back(), tile::vectorBytes / tile::bytesOf(element));
  return View::contiguous(element, plan.emit.i64(0), shape);
}

Prologue::Prologue(PlanBuilder& plan, Value query) {
  if (auto map = query.getDefiningOp<attn::MapOp>(); map && takes(plan.target, map))
    step = std::make_shared<Step>(plan, map);
}

/// The last row stands in for those past the end.
Value Prologue::compute(Tiles& tiles, const QueryBlock& own) const {
  return step->compute(tiles, [&](Scalar place) {
    return step->inOwnOrder(own.indicesOf(minOf(own.rowAt(tiles, place), own.end() - 1)));
  });
}

Scalar Prologue::computeAt(ArrayRef<Scalar> row, Scalar column) const {
  return step->computeAt(step->inOwnOrder(row), column);
}

} // namespace samebits::passes
