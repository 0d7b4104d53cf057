#include "passes/graph/intervals.h"

#include "ir/regions.h"

#include <llvm/ADT/TypeSwitch.h>

#include <limits>

namespace samebits::passes {
namespace {

Scalar isPoint(const Interval& x) {
  return x.low.value() == x.high.value() ? x.low.emitter().boolean(true) : eq(x.low, x.high);
}

Interval onlyIf(Scalar condition, const Interval& x) {
  const Interval all = Interval::anything(condition.emitter(), x.low.type());
  return {choose(condition, x.low, all.low), choose(condition, x.high, all.high)};
}

/// Integers wrap, so a rule holds only while its operands are too small for that. Range analysis
/// removes most of these tests.
Interval unlessWrapping(ArrayRef<Interval> operands, int bits, const Interval& result) {
  Scalar small = result.low.emitter().boolean(true);
  for (const Interval& x : operands)
    small = small && x.low > -(int64_t{1} << bits) && x.high < (int64_t{1} << bits);
  return onlyIf(small, result);
}

Interval spanning(ArrayRef<Scalar> values) {
  Interval span = Interval::point(values.front());
  for (const Scalar value : values.drop_front())
    span = {minOf(span.low, value), maxOf(span.high, value)};
  return span;
}

Interval negated(const Interval& x) {
  return {!x.high, !x.low};
}
Interval less(const Interval& a, const Interval& b) {
  return {a.high < b.low, a.low < b.high};
}
Interval lessEqual(const Interval& a, const Interval& b) {
  return {a.high <= b.low, a.low <= b.high};
}
Interval both(const Interval& a, const Interval& b) {
  return {a.low && b.low, a.high && b.high};
}
Interval either(const Interval& a, const Interval& b) {
  return {a.low || b.low, a.high || b.high};
}
Interval differ(const Interval& a, const Interval& b) {
  return either(both(a, negated(b)), both(negated(a), b));
}

Interval equal(const Interval& a, const Interval& b) {
  return a.low.type().isInteger(1) ? negated(differ(a, b)) : both(lessEqual(a, b), lessEqual(b, a));
}

/// The predicates of `cmpi` and `cmpf`, by their names without the prefix for signedness or order.
Interval compare(StringRef predicate, const Interval& a, const Interval& b) {
  if (predicate == "eq" || predicate == "oeq")
    return equal(a, b);
  if (predicate == "ne" || predicate == "une")
    return negated(equal(a, b));
  if (predicate.consume_front("s") || predicate.consume_front("o")) {
    if (predicate == "lt" || predicate == "gt")
      return predicate == "lt" ? less(a, b) : less(b, a);
    if (predicate == "le" || predicate == "ge")
      return predicate == "le" ? lessEqual(a, b) : lessEqual(b, a);
  }
  return Interval::anything(a.low.emitter(), a.low.emitter().getI1Type());
}

Interval select(const Interval& condition, const Interval& a, const Interval& b) {
  const bool isBool = a.low.type().isInteger(1);
  const Interval hull{isBool ? a.low && b.low : minOf(a.low, b.low),
                      isBool ? a.high || b.high : maxOf(a.high, b.high)};
  auto pick = [&](Scalar Interval::* end) {
    return choose(condition.low, a.*end, choose(condition.high, hull.*end, b.*end));
  };
  return {pick(&Interval::low), pick(&Interval::high)};
}

/// For an op that only rises or only falls with its first operand, while the others are fixed.
Interval monotone(Emitter& emit, Operation* op, ArrayRef<Interval> x) {
  auto at = [&](Scalar first) {
    Values operands{first};
    for (const Interval& other : x.drop_front())
      operands.push_back(other.low);
    return emit.wrap(copyWithOperands(emit, op, operands).front());
  };
  return spanning({at(x[0].low), at(x[0].high)});
}

/// Any op is exact where each of its operands is one point: a lookup by block number, say.
Interval atPoints(Emitter& emit, Operation* op, ArrayRef<Interval> x) {
  Scalar allPoints = emit.boolean(true);
  Values operands;
  for (const Interval& operand : x) {
    if (!isa<attn::TensorType>(operand.low.type()))
      allPoints = allPoints && isPoint(operand);
    operands.push_back(operand.low);
  }
  if (isa<attn::LoadOp>(op))
    operands[1] = allPoints && x[1].low;
  else if (isa<arith::ShLIOp, arith::ShRSIOp, arith::FloorDivSIOp, math::IPowIOp>(op))
    operands[1] = choose(allPoints, x[1].low, 1); // A loose bound may be no valid count or divisor.
  return onlyIf(allPoints, Interval::point(emit.wrap(copyWithOperands(emit, op, operands).front())));
}

bool isScaling(Operation* op) {
  llvm::APFloat factor(0.0F);
  return isa<arith::MulFOp, arith::DivFOp>(op) &&
         mlir::matchPattern(op->getOperand(1), mlir::m_ConstantFloat(&factor)) && factor.isFiniteNonZero();
}

bool isMonotone(Operation* op) {
  return isa<arith::SIToFPOp, arith::ExtFOp, math::FloorOp, math::CeilOp>(op) || isScaling(op) ||
         (isa<arith::FloorDivSIOp, arith::ShRSIOp>(op) &&
          mlir::matchPattern(op->getOperand(1), mlir::m_Constant()));
}

} // namespace

Interval Interval::anything(Emitter& emit, Type type) {
  if (type.isFloat())
    return {};
  if (type.isInteger(1))
    return {emit.boolean(false), emit.boolean(true)};
  return {emit.i64(std::numeric_limits<int64_t>::min()), emit.i64(std::numeric_limits<int64_t>::max())};
}

bool hasIntervalRule(Operation* op) {
  const Type type = op->getResult(0).getType();
  return isMonotone(op) || (isa<arith::SelectOp>(op) && !type.isFloat()) ||
         (isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op) && type.isInteger(1)) ||
         (isa<arith::ExtUIOp>(op) && op->getOperand(0).getType().isInteger(1)) ||
         isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::MinSIOp, arith::MaxSIOp, arith::CmpIOp,
             arith::CmpFOp>(op);
}

Interval boundsOf(Emitter& emit, Operation* op, ArrayRef<Interval> x) {
  const Type type = op->getResult(0).getType();
  if (!llvm::all_of(x, [](const Interval& operand) { return operand.isSet(); }))
    return Interval::anything(emit, type);
  const bool hasFixedDivisor = isa<arith::FloorDivSIOp>(op) && x[1].low.value() == x[1].high.value();
  if (isMonotone(op) || hasFixedDivisor)
    return monotone(emit, op, x);
  if (!hasIntervalRule(op))
    return type.isFloat() || isa<arith::FPToSIOp>(op) ? Interval::anything(emit, type)
                                                      : atPoints(emit, op, x);
  return llvm::TypeSwitch<Operation*, Interval>(op)
      .Case(
          [&](arith::AddIOp) { return unlessWrapping(x, 62, {x[0].low + x[1].low, x[0].high + x[1].high}); })
      .Case(
          [&](arith::SubIOp) { return unlessWrapping(x, 62, {x[0].low - x[1].high, x[0].high - x[1].low}); })
      .Case([&](arith::MulIOp) {
        return unlessWrapping(x, 31,
                              spanning({x[0].low * x[1].low, x[0].low * x[1].high, x[0].high * x[1].low,
                                        x[0].high * x[1].high}));
      })
      .Case([&](arith::MinSIOp) { return Interval{minOf(x[0].low, x[1].low), minOf(x[0].high, x[1].high)}; })
      .Case([&](arith::MaxSIOp) { return Interval{maxOf(x[0].low, x[1].low), maxOf(x[0].high, x[1].high)}; })
      .Case<arith::CmpIOp, arith::CmpFOp>([&](auto comparison) {
        return compare(arith::stringifyEnum(comparison.getPredicate()), x[0], x[1]);
      })
      .Case([&](arith::AndIOp) { return both(x[0], x[1]); })
      .Case([&](arith::OrIOp) { return either(x[0], x[1]); })
      .Case([&](arith::XOrIOp) { return differ(x[0], x[1]); })
      .Case([&](arith::ExtUIOp) { return Interval{x[0].low.i64(), x[0].high.i64()}; })
      .Default([&](Operation*) { return select(x[0], x[1], x[2]); });
}

} // namespace samebits::passes
