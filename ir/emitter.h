#pragma once

#include "ir/mlir.h"

#include <concepts>

namespace samebits::inline ir {

class Emitter;

/// An SSA value that C++ operators turn into `arith` ops, folded where they can be.
///
/// An i32 that meets an i64 is sign-extended, and a literal takes the type of the other operand.
/// Comparisons and `>>` are signed; `/` and `%` on integers are for operands that are not negative.
/// `&&` and `||` evaluate both sides.
class Scalar {
public:
  Scalar() = default;
  Scalar(Emitter& emitter, Value value) : owner(&emitter), ssa(value) {}

  operator Value() const { return ssa; }
  Value value() const { return ssa; }
  Emitter& emitter() const { return *owner; }
  Type type() const { return ssa.getType(); }
  bool isSet() const { return static_cast<bool>(ssa); }
  /// The value of an integer constant; a true bool is 1.
  std::optional<int64_t> constant() const;

  /// Converts by value. Integers are signed, but a bool is 0 or 1.
  Scalar to(Type target) const;
  Scalar i32() const;
  Scalar i64() const;
  Scalar f32() const;
  /// Widens an integer that is known not to be negative.
  Scalar unsignedI64() const;
  Scalar bitcast(Type target) const;

private:
  Emitter* owner = nullptr;
  Value ssa;
};

using Scalars = SmallVector<Scalar>;
using Values = SmallVector<Value>;

inline Values valuesOf(ArrayRef<Scalar> scalars) {
  return {scalars.begin(), scalars.end()};
}

/// A Scalar or a literal.
struct Operand {
  Operand(Scalar scalar) : scalar(scalar) {}
  template <std::integral T> Operand(T literal) : integer(literal), real(literal) {}
  template <std::floating_point T> Operand(T literal) : real(literal) {}

  Scalar scalar;
  int64_t integer = 0;
  double real = 0;
};

Scalar operator+(Operand a, Operand b);
Scalar operator-(Operand a, Operand b);
Scalar operator*(Operand a, Operand b);
Scalar operator/(Operand a, Operand b);
Scalar operator%(Operand a, Operand b);
Scalar operator&(Operand a, Operand b);
Scalar operator|(Operand a, Operand b);
Scalar operator^(Operand a, Operand b);
Scalar operator<<(Operand a, Operand b);
Scalar operator>>(Operand a, Operand b);
Scalar operator<(Operand a, Operand b);
Scalar operator<=(Operand a, Operand b);
Scalar operator>(Operand a, Operand b);
Scalar operator>=(Operand a, Operand b);
Scalar operator&&(Scalar a, Scalar b);
Scalar operator||(Scalar a, Scalar b);
Scalar operator-(Scalar a);
Scalar operator!(Scalar a);
Scalar eq(Operand a, Operand b);
/// True if either is NaN.
Scalar ne(Operand a, Operand b);
Scalar shiftRightUnsigned(Operand a, Operand b);
/// NaN wins.
Scalar minOf(Operand a, Operand b);
Scalar maxOf(Operand a, Operand b);
Scalar absOf(Scalar a);
Scalar ceilDiv(Operand a, Operand b);
Scalar roundUp(Operand a, Operand b);
Scalar multiplyAdd(Operand a, Operand b, Operand c);
/// At least one side must be a Scalar.
Scalar choose(Scalar condition, Operand then, Operand otherwise);

/// A builder of Scalars and of structured control flow.
class Emitter : public mlir::ImplicitLocOpBuilder {
public:
  /// Inserts before `op`, at its location.
  explicit Emitter(Operation* op) : ImplicitLocOpBuilder(op->getLoc(), op) {}
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;

  Scalar wrap(Value value) { return {*this, value}; }
  Scalars wrap(ValueRange values);
  Scalar constant(Type type, Operand literal);
  Scalar boolean(bool value) { return constant(getI1Type(), value); }
  Scalar i32(int64_t value) { return constant(getI32Type(), value); }
  Scalar i64(int64_t value) { return constant(getI64Type(), value); }
  Scalar f32(double value) { return constant(getF32Type(), value); }

  /// Creates or folds an op with one result. Scalars among the arguments stand for their values.
  template <typename Op, typename... Arguments> Scalar emit(const Arguments&... arguments) {
    return wrap(createOrFold<Op>(unwrap(arguments)...));
  }

  /// Runs `body` only if `condition`.
  void when(Scalar condition, function_ref<void()> body);
  /// What `body` returns if `condition`, else `otherwise`.
  Values when(Scalar condition, ValueRange otherwise, function_ref<Values()> body);
  Values either(Scalar condition, function_ref<Values()> then, function_ref<Values()> otherwise);
  /// Carries values through `for (i = begin; i < end; i += step)`.
  Values loop(Operand begin, Scalar end, Operand step, ValueRange inits,
              function_ref<Values(Scalar, ValueRange)> body);
  void forEach(Operand begin, Scalar end, Operand step, function_ref<void(Scalar)> body);
  /// `body` returns whether to go on, and then the loop's results. If it goes on, `rest` makes the next
  /// inputs of those.
  Values repeat(ValueRange inits, function_ref<Values(ValueRange)> body,
                function_ref<Values(ValueRange)> rest = nullptr);

  /// Gives `region` a block with these arguments, and fills it through `body`.
  void fill(Region& region, mlir::TypeRange arguments, function_ref<void(Block&)> body);

private:
  static Value unwrap(const Scalar& scalar) { return scalar; }
  template <typename T> static T unwrap(T argument) { return argument; }
};

} // namespace samebits::inline ir
