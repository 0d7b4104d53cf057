#pragma once

#include "ir/mlir.h"

#include "ir/attn_dialect.h.inc"
#include "ir/attn_enums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/attn_types.h.inc"

namespace samebits::attn {

/// What a result of `attn.attention_grad` is. Sum `FirstCaptured + n` takes the terms that
/// `attn.accumulate` hands to that number.
enum GradientSum : int { QuerySum, KeySum, ValueSum, FirstCaptured };

/// The last axis of `attn.row_terms`, whose first two are the last axis of a row state.
enum RowTerm : int { ShiftTerm, LogarithmTerm, DeltaTerm, DotTerm, RowTermCount };
inline constexpr int rowStateCount = 2;
/// With dropout these follow in both.
inline constexpr int generatorWords = 3;

/// The most columns whose sums a wave's registers hold. A head with more is wide.
inline constexpr int widestSum = 256;

/// The parts of a matrix product's depth are as short as they can be in multiples of this.
inline constexpr int partStep = 64;

/// Limits that launches check, and that range analysis therefore assumes.
inline constexpr int64_t maxSequenceLength = int64_t{1} << 29;
inline constexpr int64_t maxNamedSize = int64_t{1} << 48;

/// So many tensors of any rank fit the arguments of a kernel. Passes gather no more in one node.
inline constexpr size_t maxTensorsInKernel = 48;

inline bool isLiteral(int64_t dim) {
  return dim >= 0;
}

/// Whether kernels may leave this scale to the exponential.
inline bool isModerateScale(double scale) {
  return scale > 0x1p-20 && scale < 0x1p20;
}

inline bool holdsFloat(Variable name) {
  return name == Variable::Score || name == Variable::ScoreGradient || name == Variable::Product ||
         name == Variable::InverseScale;
}

inline bool isInLane(Variable name) {
  return name == Variable::QueryInLane || name == Variable::KeyInLane;
}

inline Side otherThan(Side side) {
  return side == Side::Query ? Side::Key : Side::Query;
}

bool isOnHost(Value tensor);
/// As the graph file has it, in quotes.
std::string nameOf(Value tensor);

/// The type that an element of a tensor has in an expression.
Type scalarTypeOf(Type element);

/// The operands of the yield that ends `region`.
ValueRange yieldedBy(Region& region);

} // namespace samebits::attn

#define GET_OP_CLASSES
#include "ir/attn_ops.h.inc"

namespace samebits::attn {

inline TensorType typeOf(Value tensor) {
  return cast<TensorType>(tensor.getType());
}

/// Whether `mask`, which may be null, has each query list its keys.
inline bool listsKeys(Value mask) {
  return mask && mask.getDefiningOp<MaskOp>().getKeyIndices();
}

/// The extents that the indices of a map, a reduction or a scatter run over.
ArrayRef<int64_t> domainOf(Operation* node);

} // namespace samebits::attn
