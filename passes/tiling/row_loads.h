#pragma once

#include "ir/regions.h"

// How the loads of a map run along the rows of its result, where a row is all axes but the last.
namespace samebits::passes {

/// A load that stays within one row of its tensor, at columns that the compiler knows.
struct RowLoad {
  attn::LoadOp load;
  /// The tensor's column is `columns[n]` for the map's column n, plus each of the row's indices times its
  /// step.
  SmallVector<int> columns;
  SmallVector<int64_t> steps;
  int64_t furthest = 0; ///< The most that the steps add.

  Value tensor() const { return attn::LoadOp(load).getTensor(); }
  ValueRange row() const { return attn::LoadOp(load).getIndices().drop_back(); }
};

class RowLoads {
public:
  /// The last extent of `map` must be a literal.
  explicit RowLoads(attn::MapOp map);

  bool variesByRow(Value value) const { return (axesOf.lookup(value) & ~columnBit) != 0; }
  bool variesByColumn(Value value) const { return (axesOf.lookup(value) & columnBit) != 0; }
  /// Those that vary by row and by column. Nothing if one of them is no RowLoad whose steps keep it aligned.
  std::optional<SmallVector<RowLoad>> find() const;

private:
  /// Adds `factor` times the part of `index` that varies by row. False unless that is linear.
  bool addSteps(Value index, int64_t factor, SmallVector<int64_t>& steps) const;
  bool findColumns(llvm::MutableArrayRef<RowLoad> loads) const;

  mutable attn::MapOp map;
  unsigned columnBit;
  DenseMap<Value, unsigned> axesOf;
};

} // namespace samebits::passes
