#pragma once

#include "ir/regions.h"
#include "passes/kernel/lane_tile.h"
#include "target/target.h"

#include <llvm/ADT/SetVector.h>

#include <map>

namespace samebits::passes {

/// What the region of a map loads or hashes by the column's number alone.
struct ColumnReads {
  explicit ColumnReads(tile::MapOp op);

  tile::IotaOp iota;
  Value column;                    ///< The region's argument for `iota`.
  SmallVector<Operation*> perLane; ///< The ops that need no other argument.
  llvm::SetVector<Value> loaded;   ///< Those of their results that come from such a load or hash.
  Values traded;                   ///< Those of these that the other ops need.
};

/// Rebuilds one kernel with each tile replaced by the registers that a lane holds of it.
class WaveLowering {
public:
  WaveLowering(const Target& target, tile::KernelOp kernel);

  void run();

private:
  // Structure: lower_to_waves.cpp
  void lowerOps(Block& block);
  void lowerOp(Operation* op);
  /// Lowers a region of scalars for these arguments, and returns what it yields.
  Scalars call(Region& region, ArrayRef<Scalar> arguments);
  /// The values that carry `values` into or out of a branch or a loop.
  Values flatten(ValueRange values);
  void unflatten(ValueRange values, ValueRange flat);
  int registersPerCarrier(tile::RegistersType type) const;
  void lower(scf::IfOp op);
  void lower(scf::ForOp op);
  void lower(scf::WhileOp op);

  // Arithmetic: lower_arithmetic.cpp
  void lower(tile::SplatOp op);
  void lower(tile::IotaOp op);
  void lower(tile::InLaneOp op);
  void lower(tile::MapOp op);
  void lower(tile::ConvertOp op);
  void lower(tile::ReduceOp op);
  void lower(tile::AnyOp op);
  void lower(tile::MatmulOp op);
  void lower(tile::DotOp op);
  /// Adds the products of two runs of depths, one instruction after another.
  Scalar multiply(Type element, ArrayRef<Scalar> left, ArrayRef<Scalar> right, Scalar sum);
  /// One word of two floats that a 16-bit `element` can hold.
  Scalar narrowExactly(Type element, Scalar low, Scalar high);
  /// The registers of `element` that words of fp8 make.
  Scalars widenWords(Type stored, Type element, ArrayRef<Scalar> words);
  void foldAcrossLanes(Scalars& totals, function_ref<Scalar(Scalar, Scalar)> fold);

  // lower_pick.cpp
  void lower(tile::PickOp op);
  void lower(tile::JoinOp op);

  // lower_column_reads.cpp
  /// The values to trade, for each run of as many columns as there are lanes.
  SmallVector<Scalars> readColumns(const ColumnReads& reads);
  SmallVector<Scalars> mapWithColumnReads(tile::MapOp op, const ColumnReads& reads,
                                          ArrayRef<Position> positions, ArrayRef<Scalars> arguments);

  // Memory: lower_memory.cpp
  void lower(tile::LoadOp op);
  void lower(tile::StoreOp op);
  void lower(tile::FetchOp op);
  /// The address of each of a lane's rows, by its distance from the first.
  std::map<int, Scalar> locateRows(const RegisterLayout& layout, Scalar thread,
                                   function_ref<Scalar(Scalar row)> locate) const;
  void lower(tile::BufferOp op);
  void lower(tile::CommitOp op);
  void lower(tile::ColumnOp op);
  void lower(tile::AnyInColumnOp op);
  /// The same rows in another layout, by way of shared memory.
  LaneTile relaid(const LaneTile& tile, tile::RegistersType type);
  tile::RegistersType inLines(tile::RegistersType type) const;

  // lower_register_images.cpp
  void lower(tile::ShareOp op);
  void lower(tile::BroadcastOp op);
  void lower(tile::SpillOp op);
  void lower(tile::ReloadOp op);

  // Where waves work in groups: lower_groups.cpp
  void lower(tile::CopyOp op);
  void lower(tile::WidenOp op);
  void lower(tile::SettleOp op);
  void lower(tile::HalfwayOp op);
  void lower(tile::IssueOp op);
  /// If a lane holds single words of a row, trades them with its neighbours for whole vectors.
  LaneTile withLongRuns(LaneTile tile, bool asHeld = false);
  LaneTile fromLongRuns(const LaneTile& tile, tile::RegistersType type);
  LaneTile exchanged(LaneTile tile);

  // lower_fragments.cpp
  /// A lane's word of each block of a shared operand, by the block's first row and column.
  using Blocks = std::map<std::pair<int, int>, Scalar>;
  void loadBlocks(tile::MatmulOp op, SharedAddresses& addresses, Position at, Blocks& blocks);
  SharedAddresses addressesOfFragments(tile::MatmulOp op);
  void lower(tile::PreloadOp op);
  void lowerInFragments(tile::MatmulOp op);

  const MatrixInstruction& instructionFor(Type element) const {
    return element.isF32() ? target.f32 : element.isF16() ? target.f16 : target.bf16;
  }
  /// Every layout by rows keeps whole panels one after another.
  template <typename Product> Scalar offsetOfRhs(Product op) const {
    const tile::SharedType type = op.getRhs().getType();
    const int columnBytes = type.getRows() * tile::bytesOf(type.getElementType());
    return op.getFirstColumn() ? scalarOf(op.getRhs()) + scalarOf(op.getFirstColumn()) * columnBytes
                               : scalarOf(op.getRhs());
  }
  Scalar scalarOf(Value value) const { return lowered.at(value).front(); }
  LaneTile tileOf(Value value) const { return {tile::typeOf(value), lowered.at(value)}; }
  Scalar thread();

  const Target& target;
  tile::KernelOp kernel;
  Emitter emit;
  /// A scalar stands for itself, and a shared tile is its offset.
  DenseMap<Value, Scalars> lowered;
  /// For the number of a column, how far it is from the lane's first.
  DenseMap<Value, int> columnOffsets;
  DenseMap<Operation*, Blocks> preloaded; ///< By product.
};

} // namespace samebits::passes
