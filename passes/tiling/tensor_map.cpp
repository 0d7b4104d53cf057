// CUDA wants the axes of a tensor map in the order of their strides, which is known only at launch. So a map
// has two axes, and every other one is a move down and across that matrix. With D columns:
//
//   [B, H, L, D] is B*H*L rows of D, and a head moves L rows down.
//   [B, L, H, D] is B*L rows of H*D, and a head moves D columns across.

#include "passes/tiling/tensor_map.h"

namespace samebits::passes {
namespace {

struct Matrix {
  Scalar map;
  Scalar rows; ///< 0 if the view is no such matrix.
  Scalar boxRows;
  Scalars down;
  Scalars across;
};

Matrix matrixOf(PlanBuilder& plan, const View& view, int tileRows, bool needsZeroRows) {
  Emitter& emit = plan.emit;
  const Emitter::InsertionGuard guard(emit);
  plan.leaveKernel();
  const int rowAxis = view.rank() - 2;
  const Scalar pitch = view.strides[rowAxis];
  Matrix matrix{.rows = view.shape[rowAxis]};
  Scalar columns = view.shape.back();
  Scalar fits = columns > 0 && matrix.rows > 0;
  for (int axis = 0; axis < rowAxis; ++axis) {
    const Scalar last = view.shape[axis] - 1;
    const Scalar stride = choose(last > 0, view.strides[axis], 0);
    fits = fits && last >= 0 && stride >= 0;
    matrix.rows = matrix.rows + last * matrix.down.emplace_back(maxOf(stride, 0) / pitch);
    columns = columns + last * matrix.across.emplace_back(maxOf(stride, 0) % pitch);
  }
  // A tile's padding must be zero, which it is only past the matrix's edge.
  fits = fits && (eq(view.shape.back() % columnStep, 0) || eq(columns, view.shape.back()));
  matrix.rows = choose(fits && columns <= pitch && matrix.rows <= INT32_MAX, matrix.rows, 0);
  // Filling rows with zeros is slower than fetching them.
  matrix.boxRows = needsZeroRows ? emit.i64(tileRows) : minOf(matrix.rows, tileRows);
  matrix.map = emit.emit<tile::TensorMapOp>(view.address, matrix.rows, columns, pitch * view.elementBytes(),
                                            matrix.boxRows);
  return matrix;
}

} // namespace

MappedTile mapTile(PlanBuilder& plan, const View& view, ArrayRef<Scalar> indices, int tileRows,
                   Scalar isWhole, bool needsZeroRows) {
  if (!plan.target.hasTensorMaps || view.elementBytes() != 2)
    return {};
  const Matrix matrix = matrixOf(plan, view, tileRows, needsZeroRows);
  Scalar row = indices[view.rank() - 2];
  Scalar column = indices.back();
  for (auto [index, down, across] : llvm::zip_equal(indices.drop_back(2), matrix.down, matrix.across)) {
    row = row + index * down.i32();
    column = column + index * across.i32();
  }
  return {matrix.map, matrix.boxRows, column.i64(), choose(isWhole && matrix.rows > 0, row, -1).i64()};
}

MappedTile mapRows(PlanBuilder& plan, const View& view, const RowBlock& block, Scalar head, int rows) {
  Scalars indices = Sequences::indicesOf(block.sequence, head, block.first);
  indices.push_back(plan.emit.i32(0));
  return mapTile(plan, view, indices, rows, block.first + rows <= block.sequence.length);
}

} // namespace samebits::passes
