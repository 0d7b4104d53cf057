#pragma once

#include "ir/tile.h"
#include "passes/tiling/view.h"

namespace samebits::passes {

/// Where a row of a tile is in global memory.
struct RowPlace {
  Scalar address;
  Scalar exists;
  /// If set, the row is kept as runs of `runBytes` that lie this far apart, in an order that only a load of
  /// the same tile undoes. With rows one run apart, each instruction then moves whole cache lines.
  Scalar runPitch;
};

inline constexpr int runBytes = 32;

/// The `mapped` operands of `tile.stage`.
using MappedTile = Scalars;

/// Rows of global memory that lie `pitch` bytes apart. All but `base` are i32.
struct Window {
  Scalar base;
  Scalar pitch;
  Scalar rows;
  Scalar columns;
  MappedTile mapped;
  Type stored; ///< If set, the fp8 type that memory holds.
  bool isMulticast = false;
};

/// The columns of a tile come in multiples of this.
inline constexpr int columnStep = 32;

inline int paddedColumns(int64_t columns) {
  return static_cast<int>(llvm::alignTo(columns, columnStep));
}

/// The width of a tile of all the columns of a view, which must be a literal number.
inline int paddedColumns(const View& view) {
  return paddedColumns(*view.shape.back().constant());
}

/// Builds the ops of the tile dialect in a kernel whose register tiles have `rows` rows.
class Tiles {
public:
  using Locate = function_ref<RowPlace(Scalar row)>;

  /// Unless `areAligned`, tiles start at any column.
  Tiles(Emitter& emit, int rows, bool areAligned = true) : emit(emit), rows(rows), areAligned(areAligned) {}

  int height() const { return rows; }

  Value splat(int columns, Scalar value);
  Value zeros(int columns) { return splat(columns, emit.f32(0)); }
  Value rowNumbers(Scalar start);
  Value columnNumbers(int columns, Scalar start);

  Values mapToMany(ValueRange inputs, function_ref<Scalars(ArrayRef<Scalar>)> body);
  Value map(ValueRange inputs, function_ref<Scalar(ArrayRef<Scalar>)> body);
  void forEach(ValueRange inputs, function_ref<void(ArrayRef<Scalar>)> body);

  Value convert(Value tile, Type element);
  Value pick(Value tile, ArrayRef<int> columns);
  Value columnsOf(Value tile, int first, int end);
  /// Replaces an f32 tile by what `body` makes of each run of columns, so that few registers are needed
  /// beside its own. The first run has `skew` columns, if any, and the others `width`.
  Value inChunks(Value tile, int width, function_ref<Value(Value chunk, int firstColumn)> body, int skew = 0);
  /// Rounds an operand of a matrix product, where the direction of a tie does not matter.
  Value roundOperand(Value tile, Type element);
  /// One column for each lane of a row.
  Value reduceWithinLanes(tile::Reduction kind, Value tile, int lanesPerRow, Value start = {});
  Value reduceAcrossLanes(tile::Reduction kind, Value tile);
  Value dot(Value lhs, Value rhs);
  Scalar any(Value tile);

  Value load(Type element, int columns, Scalar validColumns, Locate locate, const MappedTile& mapped = {});
  /// Converts to `element` first.
  void store(Value tile, Type element, Scalar validColumns, Locate locate);
  /// Faster for an operand of asynchronous products, but in another order within each 32 columns.
  void storeAsHeld(Value tile, Locate locate);
  static Scalar columnHeldAt(Scalar place);

  /// With `locate`, the window gives only the numbers of rows and columns.
  Value stage(Type element, int tileRows, int tileColumns, const Window& window, Locate locate = nullptr);

  Value column(Value shared, int index);
  Scalar anyInColumn(Value shared, int index);
  /// lhs * rhs^T
  Value dotRows(Value lhs, Value rhs, Value accumulator = {});
  /// The same for operands in chunks of columns.
  Value dotChunks(ValueRange lhs, ValueRange rhs);
  /// accumulator + lhs * rhs, or its columns from `firstColumn` on, with the rows of `rhs` from `firstDepth`
  /// on.
  Value matmul(Value lhs, Value rhs, Value accumulator, Value firstColumn = {}, int firstDepth = 0);
  /// accumulator + lhs^T * rhs, both staged. Only asynchronous products can do that.
  Value transposedMatmul(Value lhs, Value rhs, Value accumulator);
  /// Makes a product from above take only each wave's own part of `rhs`.
  static Value byWave(Value product);
  /// For each wave, its rows of `inputs`.
  SmallVector<Values> share(ValueRange inputs, int waves);
  /// An f32 tile, by way of shared memory.
  void spill(Value tile);
  Value reload(int columns);

  Values sweep(Scalar bits, bool staggered, ValueRange inits,
               function_ref<Values(Scalar bit, ValueRange)> step, bool lags = false);

private:
  tile::RegistersType registers(int tileRows, int columns, Type element);
  void fillLocate(Region& region, Locate locate);

  Emitter& emit;
  int rows;
  bool areAligned;
};

} // namespace samebits::passes
