#include "ir/tile.h"

#include "ir/fp8.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/IR/DialectImplementation.h>

#include "ir/tile_dialect.cpp.inc"
#include "ir/tile_enums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/tile_attributes.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/tile_types.cpp.inc"
#define GET_OP_CLASSES
#include "ir/tile_ops.cpp.inc"

namespace samebits::tile {
namespace {

/// Layouts are long, so they are printed once and named.
struct LayoutAliases : mlir::OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(mlir::Attribute attribute, llvm::raw_ostream& name) const override {
    if (!isa<RegisterLayoutAttr, SharedLayoutAttr>(attribute))
      return AliasResult::NoAlias;
    name << (isa<RegisterLayoutAttr>(attribute) ? "spread" : "swizzle");
    return AliasResult::FinalAlias;
  }
};

} // namespace

void TileDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "ir/tile_attributes.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "ir/tile_types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "ir/tile_ops.cpp.inc"
      >();
  addInterfaces<LayoutAliases>();
}

LogicalResult LaunchOp::verifySymbolUses(mlir::SymbolTableCollection& symbols) {
  auto kernel = symbols.lookupNearestSymbolFrom<KernelOp>(*this, getKernelAttr());
  if (!kernel)
    return emitOpError("names no kernel");
  if (kernel.getBody()->getNumArguments() != getArguments().size())
    return emitOpError() << "needs " << kernel.getBody()->getNumArguments() << " arguments";
  return success();
}

LogicalResult ForWorkOp::verify() {
  if (getBody()->getNumArguments() != 1 || !getBody()->getArgument(0).getType().isInteger(32))
    return emitOpError("needs one argument, of type i32");
  return success();
}

LogicalResult IotaOp::verify() {
  if ((getType().getRows() == 1) == (getType().getColumns() == 1) ||
      !getType().getElementType().isInteger(32))
    return emitOpError("must give one row or one column of i32");
  return success();
}

std::pair<int, int> MapOp::broadcastShape(ValueRange tiles) {
  std::pair shape{1, 1};
  for (const Value tile : tiles)
    shape = {std::max(shape.first, typeOf(tile).getRows()),
             std::max(shape.second, typeOf(tile).getColumns())};
  return shape;
}

LogicalResult MapOp::verifyRegions() {
  const auto [rows, columns] = broadcastShape(getInputs());
  auto elementsOf = [](ValueRange tiles) {
    return llvm::map_to_vector(tiles, [](Value tile) { return typeOf(tile).getElementType(); });
  };
  for (const Value input : getInputs())
    if (!llvm::is_contained({1, rows}, typeOf(input).getRows()) ||
        !llvm::is_contained({1, columns}, typeOf(input).getColumns()))
      return emitOpError("has inputs that do not broadcast to one shape");
  for (const Value output : getOutputs())
    if (typeOf(output).getRows() != rows || typeOf(output).getColumns() != columns)
      return emitOpError("must give the shape that its inputs broadcast to");
  if (!llvm::equal(getBody()->getArgumentTypes(), elementsOf(getInputs())) ||
      !llvm::equal(getBody()->getTerminator()->getOperandTypes(), elementsOf(getOutputs())))
    return emitOpError("needs a region from the inputs' elements to the outputs'");
  return success();
}

LogicalResult PickOp::verify() {
  const RegistersType input = getInput().getType();
  if (!input.getElementType().isF32() || !getType().getElementType().isF32() ||
      input.getRows() != getType().getRows() || std::ssize(getColumns()) != getType().getColumns() ||
      llvm::any_of(getColumns(), [&](int column) { return column < 0 || column >= input.getColumns(); }))
    return emitOpError("must keep its rows of f32, and name a column of its input for each of its own");
  return success();
}

LogicalResult JoinOp::verify() {
  int columns = 0;
  for (const Value input : getInputs()) {
    const RegistersType type = typeOf(input);
    if (type.getRows() != getType().getRows() || type.getElementType() != getType().getElementType() ||
        type.getColumns() % 32 != 0)
      return emitOpError("takes whole blocks of 32 columns, with its own rows and type");
    columns += type.getColumns();
  }
  return columns == getType().getColumns() ? success() : emitOpError("must have the columns of its inputs");
}

LogicalResult ReduceOp::verify() {
  if (getInput().getType().getRows() != getType().getRows() ||
      (getStart() && getStart().getType() != getType()))
    return emitOpError("must keep its rows, and start from a tile of its result's type");
  if (getOrder() == ReductionOrder::AcrossLanes && (getType().getColumns() != 1 || getStart()))
    return emitOpError("across lanes takes no start and gives one column");
  return success();
}

LogicalResult MatmulOp::verify() {
  const RegistersType lhs = getLhs().getType();
  const SharedType rhs = getRhs().getType();
  if ((lhs.getElementType() != rhs.getElementType() && !isFp8(rhs.getElementType())) ||
      !getType().getElementType().isF32())
    return emitOpError("needs operands of one type and an f32 accumulator");
  const int depth = getByRows() ? rhs.getRows() : rhs.getColumns();
  const int width = getByRows() ? rhs.getColumns() : rhs.getRows();
  const bool hasDepths = std::cmp_less_equal(getFirstDepth() + lhs.getColumns(), depth);
  const bool meets = getByWave() ? hasDepths && llvm::isPowerOf2_32(getType().getColumns())
                     : getFirstColumn()
                         ? hasDepths && getByRows() && getType().getColumns() <= width
                         : hasDepths && lhs.getColumns() == depth && getType().getColumns() == width;
  if (!meets || getType().getRows() != lhs.getRows())
    return emitOpError("has operands whose shapes do not meet");
  return success();
}

LogicalResult ShareOp::verify() {
  const size_t count = getInputs().size();
  if (count == 0 || getOutputs().size() % count != 0 ||
      llvm::any_of(getOutputs(), [&](mlir::OpResult output) {
        return output.getType() != getInputs()[output.getResultNumber() % count].getType();
      }))
    return emitOpError("must give the types of its inputs, once for each wave");
  return success();
}

LogicalResult SweepOp::verifyRegions() {
  const auto arguments = getBody()->getArguments();
  if (arguments.empty() || !arguments.front().getType().isInteger(32) ||
      !llvm::equal(ValueRange(arguments.drop_front()).getTypes(), getInits().getTypes()) ||
      !llvm::equal(getBody()->getTerminator()->getOperandTypes(), getInits().getTypes()))
    return emitOpError("needs a step from an i32 and the carried values to the carried values");
  return success();
}

} // namespace samebits::tile
