#include "ir/regions.h"

namespace samebits::inline ir {

static unsigned bitsOf(std::initializer_list<attn::Variable> variables) {
  unsigned bits = 0;
  for (const attn::Variable variable : variables)
    bits |= 1U << static_cast<unsigned>(variable);
  return bits;
}

Dependence::Dependence(Region& region) {
  for (Operation& op : region.getOps()) {
    unsigned bits = 0;
    if (auto leaf = dyn_cast<attn::VariableOp>(op))
      bits = bitsOf({leaf.getVariable()});
    for (const Value operand : op.getOperands())
      bits |= variablesOf.lookup(operand);
    for (const Value result : op.getResults())
      variablesOf[result] = bits;
    variablesRead |= bits;
  }
}

bool Dependence::onAny(Value value, std::initializer_list<attn::Variable> variables) const {
  return (variablesOf.lookup(value) & bitsOf(variables)) != 0;
}

bool Dependence::readsAny(std::initializer_list<attn::Variable> variables) const {
  return (variablesRead & bitsOf(variables)) != 0;
}

RegionCopy::RegionCopy(Emitter& emit, Region& region, Substitute substitute) : emit(emit), region(region) {
  for (Operation& op : region.front().without_terminator()) {
    const Values operands =
        llvm::map_to_vector(op.getOperands(), [&](Value operand) { return (*this)[operand].value(); });
    std::optional<Values> results = substitute ? substitute(&op, operands) : std::nullopt;
    if (!results)
      results = copyWithOperands(emit, &op, operands);
    for (auto [from, to] : llvm::zip_equal(op.getResults(), *results))
      copies[from] = to;
  }
}

Scalar RegionCopy::operator[](Value value) {
  if (const Value copy = copies.lookup(value))
    return emit.wrap(copy);
  // Canonicalisation hoists constants to the graph, which may not outlive the copy.
  if (auto constant = value.getDefiningOp<arith::ConstantOp>())
    return emit.wrap(emit.clone(*constant)->getResult(0));
  return emit.wrap(value);
}

Scalars RegionCopy::results() {
  return llvm::map_to_vector(attn::yieldedBy(region), [&](Value value) { return (*this)[value]; });
}

Values copyWithOperands(Emitter& emit, Operation* op, ValueRange operands) {
  Operation* copy = op->cloneWithoutRegions();
  copy->setOperands(operands);
  emit.insert(copy);
  Values folded;
  if (isa<arith::ConstantOp>(copy) || failed(emit.tryFold(copy, folded)) || folded.empty())
    return copy->getResults();
  copy->erase();
  return folded;
}

Scalar variable(Emitter& emit, attn::Variable name) {
  return emit.emit<attn::VariableOp>(
      attn::holdsFloat(name) ? Type(emit.getF32Type()) : Type(emit.getI64Type()), name);
}

Scalar extentOf(Emitter& emit, int64_t dim) {
  return attn::isLiteral(dim) ? emit.i64(dim) : emit.emit<attn::SizeOp>(uint32_t(~dim));
}

Scalars indicesOf(Emitter& emit, size_t rank) {
  return llvm::map_to_vector(llvm::seq<uint32_t>(rank),
                             [&](uint32_t axis) { return emit.emit<attn::IndexOp>(axis); });
}

Scalar loadInside(Emitter& emit, Value tensor, ArrayRef<Scalar> indices) {
  return emit.emit<attn::LoadOp>(attn::scalarTypeOf(attn::typeOf(tensor).getElementType()), tensor,
                                 emit.boolean(true), valuesOf(indices));
}

Value withoutCasts(Value integer) {
  while (isa_and_present<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>(integer.getDefiningOp()))
    integer = integer.getDefiningOp()->getOperand(0);
  return integer;
}

Value sliceOf(Emitter& emit, Value tensor, int64_t first, int64_t count) {
  auto op = attn::MapOp::create(emit, attn::typeOf(tensor).withWidth(count));
  emit.fill(op.getElement(), {}, [&](Block&) {
    Scalars indices = indicesOf(emit, op.getType().getRank());
    indices.back() = indices.back() + first;
    attn::YieldOp::create(emit, loadInside(emit, tensor, indices).value());
  });
  return op;
}

} // namespace samebits::inline ir
