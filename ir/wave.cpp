#include "ir/wave.h"

#include "ir/wave_dialect.cpp.inc"
#define GET_OP_CLASSES
#include "ir/wave_ops.cpp.inc"

namespace samebits::wave {

void WaveDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "ir/wave_ops.cpp.inc"
      >();
}

LogicalResult PackOp::verify() {
  if (std::ssize(getElements()) != getType().getNumElements() ||
      llvm::any_of(getElements().getTypes(), [&](Type type) { return type != getType().getElementType(); }))
    return emitOpError("needs one operand for each element");
  return success();
}

/// A vector that is taken apart and put together again stays in its registers.
mlir::OpFoldResult PackOp::fold(FoldAdaptor /*adaptor*/) {
  auto first = getElements().front().getDefiningOp<ExtractOp>();
  if (!first || first.getVector().getType() != getType())
    return {};
  for (auto [index, element] : llvm::enumerate(getElements())) {
    auto extract = element.getDefiningOp<ExtractOp>();
    if (!extract || extract.getVector() != first.getVector() || extract.getIndex() != index)
      return {};
  }
  return first.getVector();
}

LogicalResult ExtractOp::verify() {
  const mlir::VectorType vector = getVector().getType();
  if (getIndex() >= vector.getNumElements() || getType() != vector.getElementType())
    return emitOpError("names no element of its vector");
  return success();
}

mlir::OpFoldResult ExtractOp::fold(FoldAdaptor /*adaptor*/) {
  if (auto pack = getVector().getDefiningOp<PackOp>())
    return pack.getElements()[getIndex()];
  return {};
}

} // namespace samebits::wave
