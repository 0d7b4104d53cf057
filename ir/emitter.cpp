#include "ir/emitter.h"

namespace samebits::inline ir {
namespace {

using arith::CmpFPredicate;
using arith::CmpIPredicate;

/// Brings operands to the widest type among their Scalars.
template <size_t Count> std::array<Scalar, Count> unify(const std::array<Operand, Count>& operands) {
  Scalar widest;
  for (const Operand& operand : operands)
    if (operand.scalar.isSet() && (!widest.isSet() || operand.scalar.type().getIntOrFloatBitWidth() >
                                                          widest.type().getIntOrFloatBitWidth()))
      widest = operand.scalar;
  std::array<Scalar, Count> unified;
  for (size_t i = 0; i < Count; ++i)
    unified[i] = widest.emitter().constant(widest.type(), operands[i]);
  return unified;
}

template <typename IntegerOp, typename FloatOp = IntegerOp>
Scalar binary(const Operand& left, const Operand& right) {
  const auto [a, b] = unify<2>({left, right});
  return a.type().isFloat() ? a.emitter().emit<FloatOp>(a, b) : a.emitter().emit<IntegerOp>(a, b);
}

Scalar compare(CmpIPredicate onIntegers, CmpFPredicate onFloats, const Operand& left, const Operand& right) {
  const auto [a, b] = unify<2>({left, right});
  return a.type().isFloat() ? a.emitter().emit<arith::CmpFOp>(onFloats, a, b)
                            : a.emitter().emit<arith::CmpIOp>(onIntegers, a, b);
}

} // namespace

std::optional<int64_t> Scalar::constant() const {
  llvm::APInt value;
  if (!mlir::matchPattern(ssa, mlir::m_ConstantInt(&value)))
    return std::nullopt;
  return value.getBitWidth() == 1 ? static_cast<int64_t>(value.getZExtValue()) : value.getSExtValue();
}

Scalar Scalar::to(Type target) const {
  if (type() == target)
    return *this;
  const bool widens = target.getIntOrFloatBitWidth() > type().getIntOrFloatBitWidth();
  if (target.isInteger(1))
    return ne(*this, 0);
  if (type().isInteger(1))
    return choose(*this, owner->constant(target, 1), 0);
  if (type().isFloat() != target.isFloat())
    return target.isFloat() ? owner->emit<arith::SIToFPOp>(target, ssa)
                            : owner->emit<arith::FPToSIOp>(target, ssa);
  if (target.isFloat())
    return widens ? owner->emit<arith::ExtFOp>(target, ssa) : owner->emit<arith::TruncFOp>(target, ssa);
  return widens ? owner->emit<arith::ExtSIOp>(target, ssa) : owner->emit<arith::TruncIOp>(target, ssa);
}

Scalar Scalar::i32() const {
  return to(owner->getI32Type());
}
Scalar Scalar::i64() const {
  return to(owner->getI64Type());
}
Scalar Scalar::f32() const {
  return to(owner->getF32Type());
}

Scalar Scalar::unsignedI64() const {
  return type().isInteger(64) ? *this : owner->emit<arith::ExtUIOp>(Type(owner->getI64Type()), ssa);
}

Scalar Scalar::bitcast(Type target) const {
  return owner->emit<arith::BitcastOp>(target, ssa);
}

Scalar operator+(Operand a, Operand b) {
  return binary<arith::AddIOp, arith::AddFOp>(a, b);
}
Scalar operator-(Operand a, Operand b) {
  return binary<arith::SubIOp, arith::SubFOp>(a, b);
}
Scalar operator*(Operand a, Operand b) {
  return binary<arith::MulIOp, arith::MulFOp>(a, b);
}
Scalar operator/(Operand a, Operand b) {
  return binary<arith::DivUIOp, arith::DivFOp>(a, b);
}
Scalar operator%(Operand a, Operand b) {
  return binary<arith::RemUIOp>(a, b);
}
Scalar operator&(Operand a, Operand b) {
  return binary<arith::AndIOp>(a, b);
}
Scalar operator|(Operand a, Operand b) {
  return binary<arith::OrIOp>(a, b);
}
Scalar operator^(Operand a, Operand b) {
  return binary<arith::XOrIOp>(a, b);
}
Scalar operator<<(Operand a, Operand b) {
  return binary<arith::ShLIOp>(a, b);
}
Scalar operator>>(Operand a, Operand b) {
  return binary<arith::ShRSIOp>(a, b);
}
Scalar operator<(Operand a, Operand b) {
  return compare(CmpIPredicate::slt, CmpFPredicate::OLT, a, b);
}
Scalar operator<=(Operand a, Operand b) {
  return compare(CmpIPredicate::sle, CmpFPredicate::OLE, a, b);
}
Scalar operator>(Operand a, Operand b) {
  return compare(CmpIPredicate::sgt, CmpFPredicate::OGT, a, b);
}
Scalar operator>=(Operand a, Operand b) {
  return compare(CmpIPredicate::sge, CmpFPredicate::OGE, a, b);
}
Scalar operator&&(Scalar a, Scalar b) {
  return a & b;
}
Scalar operator||(Scalar a, Scalar b) {
  return a | b;
}
Scalar operator-(Scalar a) {
  return a.type().isFloat() ? a.emitter().emit<arith::NegFOp>(a) : 0 - a;
}
Scalar operator!(Scalar a) {
  return a ^ true;
}
Scalar eq(Operand a, Operand b) {
  return compare(CmpIPredicate::eq, CmpFPredicate::OEQ, a, b);
}
Scalar ne(Operand a, Operand b) {
  return compare(CmpIPredicate::ne, CmpFPredicate::UNE, a, b);
}
Scalar shiftRightUnsigned(Operand a, Operand b) {
  return binary<arith::ShRUIOp>(a, b);
}
Scalar minOf(Operand a, Operand b) {
  return binary<arith::MinSIOp, arith::MinimumFOp>(a, b);
}
Scalar maxOf(Operand a, Operand b) {
  return binary<arith::MaxSIOp, arith::MaximumFOp>(a, b);
}
Scalar absOf(Scalar a) {
  return a.type().isFloat() ? a.emitter().emit<math::AbsFOp>(a) : maxOf(a, -a);
}

Scalar ceilDiv(Operand a, Operand b) {
  const auto [dividend, divisor] = unify<2>({a, b});
  return (dividend + (divisor - 1)) / divisor;
}

Scalar roundUp(Operand a, Operand b) {
  return ceilDiv(a, b) * b;
}

Scalar multiplyAdd(Operand a, Operand b, Operand c) {
  const auto [x, y, z] = unify<3>({a, b, c});
  return x.emitter().emit<math::FmaOp>(x, y, z);
}

Scalar choose(Scalar condition, Operand then, Operand otherwise) {
  const auto [a, b] = unify<2>({then, otherwise});
  return condition.emitter().emit<arith::SelectOp>(condition, a, b);
}

Scalars Emitter::wrap(ValueRange values) {
  return llvm::map_to_vector(values, [&](Value value) { return wrap(value); });
}

Scalar Emitter::constant(Type type, Operand literal) {
  if (literal.scalar.isSet())
    return literal.scalar.to(type);
  const mlir::TypedAttr value =
      type.isFloat() ? mlir::TypedAttr(getFloatAttr(type, literal.real))
                     : getIntegerAttr(type, llvm::APInt(type.getIntOrFloatBitWidth(), literal.integer,
                                                        /*isSigned=*/true, /*implicitTrunc=*/true));
  return wrap(arith::ConstantOp::create(*this, value).getResult());
}

void Emitter::when(Scalar condition, function_ref<void()> body) {
  when(condition, {}, [&] {
    body();
    return Values();
  });
}

Values Emitter::when(Scalar condition, ValueRange otherwise, function_ref<Values()> body) {
  if (const auto known = condition.constant())
    return *known ? body() : Values(otherwise);
  auto branch = scf::IfOp::create(*this, otherwise.getTypes(), condition.value(), /*addThenBlock=*/false,
                                  /*addElseBlock=*/false);
  fill(branch.getThenRegion(), {}, [&](Block&) { scf::YieldOp::create(*this, body()); });
  if (!otherwise.empty())
    fill(branch.getElseRegion(), {}, [&](Block&) { scf::YieldOp::create(*this, otherwise); });
  return branch.getResults();
}

Values Emitter::either(Scalar condition, function_ref<Values()> then, function_ref<Values()> otherwise) {
  if (const std::optional<int64_t> known = condition.constant())
    return *known ? then() : otherwise();
  auto arm = [&](function_ref<Values()> body) {
    return [this, body](mlir::OpBuilder&, mlir::Location) { scf::YieldOp::create(*this, body()); };
  };
  return scf::IfOp::create(*this, condition.value(), arm(then), arm(otherwise)).getResults();
}

Values Emitter::loop(Operand begin, Scalar end, Operand step, ValueRange inits,
                     function_ref<Values(Scalar, ValueRange)> body) {
  const Value first = constant(end.type(), begin);
  const Value stride = constant(end.type(), step);
  auto loop = scf::ForOp::create(*this, first, end.value(), stride, inits,
                                 [](mlir::OpBuilder&, mlir::Location, Value, ValueRange) {});
  const InsertionGuard guard(*this);
  setInsertionPointToEnd(loop.getBody());
  scf::YieldOp::create(*this, body(wrap(loop.getInductionVar()), loop.getRegionIterArgs()));
  return loop.getResults();
}

void Emitter::forEach(Operand begin, Scalar end, Operand step, function_ref<void(Scalar)> body) {
  loop(begin, end, step, {}, [&](Scalar counter, ValueRange) {
    body(counter);
    return Values();
  });
}

Values Emitter::repeat(ValueRange inits, function_ref<Values(ValueRange)> body,
                       function_ref<Values(ValueRange)> rest) {
  // The types of the results are known only from the body, which must be built in its place.
  auto draft = scf::WhileOp::create(*this, mlir::TypeRange(), inits);
  fill(draft.getBefore(), inits.getTypes(), [&](Block& block) {
    const Values next = body(block.getArguments());
    scf::ConditionOp::create(*this, next.front(), ArrayRef(next).drop_front());
  });
  auto loop = scf::WhileOp::create(*this, draft.getConditionOp().getArgs().getTypes(), inits);
  loop.getBefore().takeBody(draft.getBefore());
  draft.erase();
  fill(loop.getAfter(), loop.getResultTypes(), [&](Block& block) {
    scf::YieldOp::create(*this, rest ? rest(block.getArguments()) : Values(block.getArguments()));
  });
  return loop.getResults();
}

void Emitter::fill(Region& region, mlir::TypeRange arguments, function_ref<void(Block&)> body) {
  const InsertionGuard guard(*this);
  body(*createBlock(&region, {}, arguments, SmallVector<mlir::Location>(arguments.size(), getLoc())));
}

} // namespace samebits::inline ir
