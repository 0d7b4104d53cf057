#include "passes/tiling/tiles.h"

namespace samebits::passes {

tile::RegistersType Tiles::registers(int tileRows, int columns, Type element) {
  return tile::RegistersType::get(emit.getContext(), tileRows, columns, element, {});
}

Value Tiles::splat(int columns, Scalar value) {
  return tile::SplatOp::create(emit, registers(rows, columns, value.type()), value.value());
}

Value Tiles::rowNumbers(Scalar start) {
  return tile::IotaOp::create(emit, registers(rows, 1, emit.getI32Type()), start.value());
}

Value Tiles::columnNumbers(int columns, Scalar start) {
  return tile::IotaOp::create(emit, registers(1, columns, emit.getI32Type()), start.value(), !areAligned);
}

Values Tiles::mapToMany(ValueRange inputs, function_ref<Scalars(ArrayRef<Scalar>)> body) {
  const std::pair shape = tile::MapOp::broadcastShape(inputs);
  const auto elements =
      llvm::map_to_vector(inputs, [](Value input) { return tile::typeOf(input).getElementType(); });
  // The types of the results are known only once the region is built.
  Region region(emit.getInsertionBlock()->getParentOp());
  SmallVector<Type> types;
  emit.fill(region, elements, [&](Block& block) {
    const Scalars results = body(emit.wrap(block.getArguments()));
    for (const Scalar result : results)
      types.push_back(registers(shape.first, shape.second, result.type()));
    tile::YieldOp::create(emit, valuesOf(results));
  });
  auto op = tile::MapOp::create(emit, types, inputs);
  op.getElement().takeBody(region);
  return op.getResults();
}

Value Tiles::map(ValueRange inputs, function_ref<Scalar(ArrayRef<Scalar>)> body) {
  return mapToMany(inputs, [&](ArrayRef<Scalar> x) { return Scalars{body(x)}; }).front();
}

void Tiles::forEach(ValueRange inputs, function_ref<void(ArrayRef<Scalar>)> body) {
  mapToMany(inputs, [&](ArrayRef<Scalar> x) {
    body(x);
    return Scalars();
  });
}

Value Tiles::convert(Value tile, Type element) {
  const tile::RegistersType type = tile::typeOf(tile);
  if (type.getElementType() == element)
    return tile;
  return tile::ConvertOp::create(emit, registers(type.getRows(), type.getColumns(), element), tile, false);
}

Value Tiles::pick(Value tile, ArrayRef<int> columns) {
  return tile::PickOp::create(
      emit, registers(tile::typeOf(tile).getRows(), static_cast<int>(columns.size()), emit.getF32Type()),
      tile, columns);
}

Value Tiles::columnsOf(Value tile, int first, int end) {
  return end - first == tile::typeOf(tile).getColumns() ? tile
                                                        : pick(tile, llvm::to_vector(llvm::seq(first, end)));
}

Value Tiles::inChunks(Value tile, int width, function_ref<Value(Value, int)> body, int skew) {
  const int columns = tile::typeOf(tile).getColumns();
  Values chunks;
  for (int first = 0, end = skew > 0 ? skew : width; first < columns; first = std::exchange(end, end + width))
    chunks.push_back(body(columnsOf(tile, first, std::min(end, columns)), first));
  return chunks.size() == 1 ? chunks.front() : tile::JoinOp::create(emit, tile.getType(), chunks);
}

Value Tiles::roundOperand(Value tile, Type element) {
  const Value rounded = convert(tile, element);
  if (rounded != tile)
    rounded.getDefiningOp<tile::ConvertOp>().setAnyTie(true);
  return rounded;
}

Value Tiles::reduceWithinLanes(tile::Reduction kind, Value tile, int lanesPerRow, Value start) {
  return tile::ReduceOp::create(emit, registers(rows, lanesPerRow, emit.getF32Type()), kind,
                                tile::ReductionOrder::WithinLanes, tile, start);
}

Value Tiles::reduceAcrossLanes(tile::Reduction kind, Value tile) {
  return tile::ReduceOp::create(emit, registers(rows, 1, emit.getF32Type()), kind,
                                tile::ReductionOrder::AcrossLanes, tile, Value());
}

Value Tiles::dot(Value lhs, Value rhs) {
  return tile::DotOp::create(emit, registers(rows, 1, emit.getF32Type()), lhs, rhs);
}

Scalar Tiles::any(Value tile) {
  return emit.emit<tile::AnyOp>(tile);
}

void Tiles::fillLocate(Region& region, Locate locate) {
  emit.fill(region, {emit.getI32Type()}, [&](Block& block) {
    const RowPlace place = locate(emit.wrap(block.getArgument(0)));
    Scalars results{place.address, place.exists};
    if (place.runPitch.isSet())
      results.push_back(place.runPitch);
    tile::YieldOp::create(emit, valuesOf(results));
  });
}

Value Tiles::load(Type element, int columns, Scalar validColumns, Locate locate, const MappedTile& mapped) {
  auto op = tile::LoadOp::create(emit, registers(rows, columns, element), validColumns.i32().value(),
                                 valuesOf(mapped));
  fillLocate(op.getLocate(), locate);
  return op;
}

void Tiles::store(Value tile, Type element, Scalar validColumns, Locate locate) {
  const Value converted = convert(tile, element);
  fillLocate(tile::StoreOp::create(emit, converted, validColumns.i32().value()).getLocate(), locate);
}

void Tiles::storeAsHeld(Value tile, Locate locate) {
  const Scalar columns = emit.i32(tile::typeOf(tile).getColumns());
  fillLocate(
      tile::StoreOp::create(emit, tile, columns.value(), /*by_lines=*/false, /*as_held=*/true).getLocate(),
      locate);
}

Scalar Tiles::columnHeldAt(Scalar place) {
  return (place & ~0b11110) | (place & 0b00110) << 2 | (place & 0b11000) >> 2;
}

Value Tiles::stage(Type element, int tileRows, int tileColumns, const Window& window, Locate locate) {
  const auto type = tile::SharedType::get(emit.getContext(), tileRows, tileColumns, element, {});
  auto op =
      tile::StageOp::create(emit, type, window.base.value(), window.pitch.value(), window.rows.value(),
                            window.columns.value(), valuesOf(window.mapped),
                            window.stored ? mlir::TypeAttr::get(window.stored) : nullptr, window.isMulticast);
  if (locate)
    fillLocate(op.getLocate(), locate);
  return op;
}

Value Tiles::column(Value shared, int index) {
  const auto type = cast<tile::SharedType>(shared.getType());
  return tile::ColumnOp::create(emit, registers(1, type.getRows(), type.getElementType()), shared, index);
}

Scalar Tiles::anyInColumn(Value shared, int index) {
  return emit.emit<tile::AnyInColumnOp>(shared, uint32_t(index));
}

Value Tiles::dotRows(Value lhs, Value rhs, Value accumulator) {
  if (!accumulator)
    accumulator = zeros(cast<tile::SharedType>(rhs.getType()).getRows());
  if (isa<tile::SharedType>(lhs.getType()))
    return tile::IssueOp::create(emit, lhs, rhs, accumulator, Value(), /*by_rows=*/false);
  return tile::MatmulOp::create(emit, lhs, rhs, accumulator, Value(), /*by_rows=*/false);
}

Value Tiles::dotChunks(ValueRange lhs, ValueRange rhs) {
  Value sum;
  for (auto [left, right] : llvm::zip_equal(lhs, rhs))
    sum = dotRows(left, right, sum);
  return sum;
}

Value Tiles::matmul(Value lhs, Value rhs, Value accumulator, Value firstColumn, int firstDepth) {
  return tile::MatmulOp::create(emit, lhs, rhs, accumulator, firstColumn, /*by_rows=*/true, /*by_wave=*/false,
                                firstDepth);
}

Value Tiles::transposedMatmul(Value lhs, Value rhs, Value accumulator) {
  return tile::IssueOp::create(emit, lhs, rhs, accumulator, Value(), /*by_rows=*/true, /*lhs_by_rows=*/true);
}

Value Tiles::byWave(Value product) {
  product.getDefiningOp<tile::MatmulOp>().setByWave(true);
  return product;
}

SmallVector<Values> Tiles::share(ValueRange inputs, int waves) {
  SmallVector<Type> types;
  for (int wave = 0; wave < waves; ++wave)
    llvm::append_range(types, inputs.getTypes());
  const Values all = tile::ShareOp::create(emit, types, inputs, 0U).getOutputs();
  return llvm::map_to_vector(llvm::seq(waves), [&](int wave) {
    return Values(ArrayRef(all).slice(wave * inputs.size(), inputs.size()));
  });
}

void Tiles::spill(Value tile) {
  tile::SpillOp::create(emit, tile);
}

Value Tiles::reload(int columns) {
  return tile::ReloadOp::create(emit, registers(rows, columns, emit.getF32Type()));
}

Values Tiles::sweep(Scalar bits, bool staggered, ValueRange inits,
                    function_ref<Values(Scalar, ValueRange)> step, bool lags) {
  auto op = tile::SweepOp::create(emit, inits.getTypes(), bits.value(), inits, staggered, lags);
  SmallVector<Type> arguments{emit.getI32Type()};
  llvm::append_range(arguments, inits.getTypes());
  emit.fill(op.getStep(), arguments, [&](Block& block) {
    tile::YieldOp::create(emit, step(emit.wrap(block.getArgument(0)), block.getArguments().drop_front()));
  });
  return op.getResults();
}

} // namespace samebits::passes
