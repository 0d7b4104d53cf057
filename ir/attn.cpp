#include "ir/attn.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/IR/DialectImplementation.h>

namespace samebits::attn {

static constexpr std::array<StringRef, 3> operandSumNames{"query", "key", "value"};

/// `[query owned, 3 exact]`
static mlir::ParseResult parseSums(mlir::OpAsmParser& parser, mlir::DenseI32ArrayAttr& sumsAttr,
                                   mlir::DenseI32ArrayAttr& ordersAttr) {
  SmallVector<int32_t> sums;
  SmallVector<int32_t> orders;
  auto parseSum = [&]() -> mlir::ParseResult {
    StringRef word;
    if (succeeded(parser.parseOptionalKeyword(&word, operandSumNames)))
      sums.push_back(llvm::find(operandSumNames, word) - operandSumNames.begin());
    else if (parser.parseInteger(sums.emplace_back()))
      return failure();
    if (parser.parseKeyword(&word))
      return failure();
    const std::optional<Order> order = symbolizeOrder(word);
    if (!order)
      return parser.emitError(parser.getCurrentLocation(), "expected unordered, owned or exact");
    orders.push_back(static_cast<int32_t>(*order));
    return success();
  };
  if (parser.parseCommaSeparatedList(mlir::AsmParser::Delimiter::Square, parseSum))
    return failure();
  sumsAttr = parser.getBuilder().getDenseI32ArrayAttr(sums);
  ordersAttr = parser.getBuilder().getDenseI32ArrayAttr(orders);
  return success();
}

static void printSums(mlir::OpAsmPrinter& printer, AttentionGradOp op, ArrayRef<int32_t> sums,
                      ArrayRef<int32_t> /*orders*/) {
  printer << '[';
  llvm::interleaveComma(llvm::seq(sums.size()), printer, [&](size_t i) {
    printer << (sums[i] < FirstCaptured ? operandSumNames[sums[i]].str() : std::to_string(sums[i])) << ' '
            << stringifyOrder(op.getOrder(i));
  });
  printer << ']';
}

} // namespace samebits::attn

#include "ir/attn_dialect.cpp.inc"
#include "ir/attn_enums.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/attn_types.cpp.inc"
#define GET_OP_CLASSES
#include "ir/attn_ops.cpp.inc"

namespace samebits::attn {

void AttnDialect::initialize() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "ir/attn_types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "ir/attn_ops.cpp.inc"
      >();
}

Type TensorType::parse(mlir::AsmParser& parser) {
  SmallVector<int64_t> dims;
  auto parseDim = [&]() -> mlir::ParseResult {
    StringRef name;
    if (failed(parser.parseOptionalKeyword(&name)))
      return parser.parseInteger(dims.emplace_back());
    int64_t size = 0;
    if (!name.consume_front("s") || name.getAsInteger(10, size))
      return parser.emitError(parser.getCurrentLocation(), "expected a literal, or a size such as s0");
    dims.push_back(~size);
    return success();
  };
  Type element;
  if (parser.parseLess() || parser.parseCommaSeparatedList(mlir::AsmParser::Delimiter::Square, parseDim) ||
      parser.parseComma() || parser.parseType(element) || parser.parseGreater())
    return {};
  return get(parser.getContext(), dims, element);
}

void TensorType::print(mlir::AsmPrinter& printer) const {
  printer << "<[";
  llvm::interleaveComma(getDims(), printer, [&](int64_t dim) {
    printer << (isLiteral(dim) ? "" : "s") << (isLiteral(dim) ? dim : ~dim);
  });
  printer << "], " << getElementType() << '>';
}

TensorType TensorType::withAxis(int64_t dim) const {
  SmallVector<int64_t> dims(getDims());
  dims.push_back(dim);
  return get(getContext(), dims, getElementType());
}

TensorType TensorType::withWidth(int64_t dim) const {
  return get(getContext(), getDims().drop_back(), getElementType()).withAxis(dim);
}

int64_t JoinOp::firstColumnOf(Value part) {
  int64_t first = 0;
  for (const Value earlier : llvm::make_range(getParts().begin(), llvm::find(getParts(), part)))
    first += typeOf(earlier).getDims().back();
  return first;
}

Type scalarTypeOf(Type element) {
  mlir::Builder builder(element.getContext());
  if (element.isFloat())
    return element.isF64() ? element : builder.getF32Type();
  return element.isInteger(1) ? element : builder.getI64Type();
}

bool isOnHost(Value tensor) {
  auto input = tensor.getDefiningOp<InputOp>();
  return input && input.getHost();
}

std::string nameOf(Value tensor) {
  const auto named = dyn_cast<mlir::NameLoc>(tensor.getLoc());
  return named ? named.getName().str() : "'?'";
}

ValueRange yieldedBy(Region& region) {
  return region.front().getTerminator()->getOperands();
}

ArrayRef<int64_t> domainOf(Operation* node) {
  if (auto scatter = dyn_cast<ScatterOp>(node))
    return scatter.getDomain();
  if (auto reduce = dyn_cast<ReduceOp>(node))
    return reduce.getDomain();
  return cast<MapOp>(node).getOut().getType().getDims();
}

mlir::OpResult AttentionGradOp::findSum(int sum) {
  const auto* found = llvm::find(getSums(), sum);
  return found == getSums().end() ? mlir::OpResult() : (*this)->getResult(found - getSums().begin());
}

bool AttentionGradOp::scatters(int sum) {
  if (sum == KeySum || sum == ValueSum)
    return listsKeys(getMask());
  return llvm::any_of(getScoreGrad().getOps<AccumulateOp>(), [&](AccumulateOp term) {
    return std::cmp_equal(term.getSum(), sum) &&
           std::ssize(term.getIndices()) == typeOf(findSum(sum)).getRank();
  });
}

static LogicalResult verifyYields(Region& region, StringRef name, mlir::TypeRange expected) {
  if (region.empty() || llvm::equal(yieldedBy(region).getTypes(), expected))
    return success();
  return region.getParentOp()->emitOpError() << name << " must yield " << expected;
}

LogicalResult MaskOp::verifyRegions() {
  const Type boolean = mlir::IntegerType::get(getContext(), 1);
  const Type integer = mlir::IntegerType::get(getContext(), 64);
  if (!llvm::is_contained({0U, 1U, 2U, 4U}, getLists().size()) ||
      getBlockSize().value_or(ArrayRef<int64_t>()).size() != (getLists().empty() ? 0 : 2))
    return emitOpError("needs one list or lists in pairs, and with them the two sizes of a block");
  for (Region* origin : {&getFirstKey(), &getQueryId(), &getKeyId()})
    if (failed(verifyYields(*origin, "an origin's region", {integer})))
      return failure();
  const size_t parts = yieldedBy(getKeep()).size() == 2 ? 2 : 1;
  return success(succeeded(verifyYields(getKeep(), "keep", SmallVector<Type>(parts, boolean))) &&
                 succeeded(verifyYields(getTileTest(), "tile_test", SmallVector<Type>(parts + 1, boolean))));
}

LogicalResult AttentionOp::verify() {
  const TensorType query = getQuery().getType();
  const TensorType key = getKey().getType();
  const TensorType value = getValue().getType();
  const bool isNarrow = key.getElementType().isFloat(8) && value.getElementType().isFloat(8);
  if (!query.getElementType().isFloat() ||
      !(isNarrow || llvm::all_equal({query.getElementType(), key.getElementType(), value.getElementType()})))
    return emitOpError("needs one float type for query, key and value, or fp8 for the last two");
  const int keyRank = getKeyOffsets() ? 3 : 4;
  if (query.getRank() != (getQueryOffsets() ? 3 : 4) || key.getRank() != keyRank ||
      value.getRank() != keyRank)
    return emitOpError("needs rank 3 for packed operands and rank 4 for the others");
  if (query.getDims().back() != key.getDims().back() || query.getDims().back() < 1 ||
      value.getDims().back() < 1)
    return emitOpError("needs literal head sizes, equal for query and key");
  if (static_cast<bool>(getPageTable()) != static_cast<bool>(getKeyLengths()))
    return emitOpError("needs page_table and key_lengths together");
  return success();
}

LogicalResult AttentionOp::verifyRegions() {
  return verifyYields(getScoreMod(), "score_mod", {mlir::Float32Type::get(getContext())});
}

LogicalResult AttentionGradOp::verify() {
  if (getSums().size() != getNumResults() || getOrders().size() != getNumResults())
    return emitOpError("needs one sum and one order for each result");
  return success();
}

LogicalResult MatmulOp::verify() {
  const Type element = getLhs().getType().getElementType();
  if (!element.isFloat() || element != getRhs().getType().getElementType())
    return emitOpError("needs one float type for both operands");
  return success();
}

LogicalResult MapOp::verifyRegions() {
  return verifyYields(getElement(), "the region", {scalarTypeOf(getOut().getType().getElementType())});
}

LogicalResult ReduceOp::verifyRegions() {
  if (getDomain().empty() || getDomain().drop_back() != getType().getDims())
    return emitOpError("needs a domain of its result's axes and one more");
  return verifyYields(getTerm(), "the region", {mlir::Float32Type::get(getContext())});
}

LogicalResult ScatterOp::verify() {
  if (getOrder() == Order::Owned)
    return emitOpError("has no owner for an element; a sum of one term each is an attn.map");
  return success();
}

LogicalResult VariableOp::verify() {
  if (!isa<MaskOp, WeightingOp, AttentionOp, AttentionGradOp, CheckBoundsOp>((*this)->getParentOp()))
    return emitOpError("belongs in a mod");
  const bool isFloat = holdsFloat(getVariable());
  if (isFloat ? !getType().isF32() : !getType().isInteger(64))
    return emitOpError() << stringifyVariable(getVariable()) << " is " << (isFloat ? "f32" : "i64");
  if (isFloat && isa<MaskOp>((*this)->getParentOp()))
    return emitOpError("a mask cannot read the score");
  return success();
}

LogicalResult ViewOp::verify() {
  const TensorType inner = getInverse() ? getSource().getType() : getType();
  const TensorType outer = getInverse() ? getType() : getSource().getType();
  if (inner.getElementType() != outer.getElementType() ||
      std::ssize(getSteps()) != int64_t{outer.getRank()} * (inner.getRank() + 1))
    return emitOpError("must keep its element type, and have an origin and steps for each axis");
  return success();
}

LogicalResult IndexOp::verify() {
  Operation* node = (*this)->getParentOp();
  if (!isa<MapOp, ReduceOp, ScatterOp>(node) || getAxis() >= domainOf(node).size())
    return emitOpError("names no axis of a map, a sum or a scatter");
  return success();
}

LogicalResult LoadOp::verify() {
  const TensorType tensor = getTensor().getType();
  if (std::ssize(getIndices()) != tensor.getRank())
    return emitOpError() << "needs " << tensor.getRank() << " indices";
  if (getType() != scalarTypeOf(tensor.getElementType()))
    return emitOpError() << "must give " << scalarTypeOf(tensor.getElementType());
  return success();
}

} // namespace samebits::attn
