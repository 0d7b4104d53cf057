#include "frontend/import/import_expr.h"

#include "ir/regions.h"

#include <limits>

namespace samebits::inline frontend {
namespace {

Scalar load(Emitter& emit, Value tensor, ArrayRef<Scalar> indices) {
  const attn::TensorType type = attn::typeOf(tensor);
  Scalar inside = emit.boolean(true);
  Values wrapped;
  for (auto [index, dim] : llvm::zip_equal(indices, type.getDims())) {
    const Scalar extent = extentOf(emit, dim);
    const Scalar position = choose(index < 0, index + extent, index);
    inside = inside && position >= 0 && position < extent;
    wrapped.push_back(position);
  }
  return emit.emit<attn::LoadOp>(attn::scalarTypeOf(type.getElementType()), tensor, inside, wrapped);
}

Scalar saturateToInteger(Scalar x) {
  Emitter& emit = x.emitter();
  const Scalar beyond = choose(x > 0, emit.i64(std::numeric_limits<int64_t>::max()),
                               choose(x < 0, emit.i64(std::numeric_limits<int64_t>::min()), 0));
  const Scalar fits = absOf(x) < 0x1p63;
  return choose(fits, choose(fits, x, 0).i64(), beyond);
}

Scalar floorDivide(Scalar a, Scalar b) {
  Emitter& emit = a.emitter();
  if (a.type().isFloat())
    return choose(eq(b, 0), 0, emit.emit<math::FloorOp>(a / b));
  // The lowest integer over -1 overflows, so -1 is kept from the division like 0; both multiply instead.
  const Scalar isSpecial = eq(b, 0) || eq(b, -1);
  return choose(isSpecial, a * b, emit.emit<arith::FloorDivSIOp>(a, choose(isSpecial, 1, b)));
}

Scalar modulo(Scalar a, Scalar b) {
  if (!a.type().isFloat()) {
    const Scalar rest = choose(eq(b, 0), 0, a - floorDivide(a, b) * b);
    // The clamp changes nothing, and tells range analysis what the subtraction cannot.
    return b.constant().value_or(0) > 0 ? minOf(maxOf(rest, 0), b - 1) : rest;
  }
  const Scalar rest = a.emitter().emit<arith::RemFOp>(a, b);
  const Scalar hasWrongSign = (rest < 0 && b > 0) || (rest > 0 && b < 0);
  return choose(eq(b, 0), 0, choose(hasWrongSign, rest + b, rest));
}

Scalar power(Scalar base, Scalar exponent) {
  Emitter& emit = base.emitter();
  if (base.type().isFloat())
    return emit.emit<math::PowFOp>(base, exponent);
  if (const auto known = exponent.constant(); known && *known >= 0) {
    Scalar product = emit.i64(1);
    for (int64_t rest = *known; rest != 0; rest >>= 1, base = base * base)
      product = rest & 1 ? product * base : product;
    return product;
  }
  const Scalar magnitude = choose(exponent < 0, exponent & 1, exponent);
  return choose(exponent < 0 && ne(base, 1) && ne(base, -1), 0, emit.emit<math::IPowIOp>(base, magnitude));
}

Scalar clamp(Scalar x, Scalar low, Scalar high) {
  if (!x.type().isFloat())
    return minOf(maxOf(x, low), high);
  // Selections, unlike a minimum and a maximum, give x the whole gradient on a bound.
  const Scalar raised = choose(x < low || ne(low, low), low, x);
  return choose(raised > high || ne(high, high), high, raised);
}

Type typeOf(Emitter& emit, ScalarType type) {
  if (isReal(type))
    return type == ScalarType::Double ? Type(emit.getF64Type()) : emit.getF32Type();
  return emit.getIntegerType(type == ScalarType::Int ? 64 : 1);
}

Scalar importNode(Emitter& emit, const ExprNode& node, ArrayRef<Scalar> x, ArrayRef<Value> tensors,
                  ArrayRef<Value> sums) {
  const Type type = typeOf(emit, node.type);
  switch (node.op) {
  case ExprOp::Constant:
    return isReal(node.type) ? emit.constant(type, node.real) : emit.constant(type, node.integer);
  case ExprOp::Variable: return variable(emit, static_cast<attn::Variable>(node.integer));
  case ExprOp::Index: return emit.emit<attn::IndexOp>(uint32_t(node.integer));
  case ExprOp::Size: return emit.emit<attn::SizeOp>(uint32_t(node.integer));
  case ExprOp::Load: return load(emit, node.integer < 0 ? sums[~node.integer] : tensors[node.integer], x);
  case ExprOp::Cast:
    return x[0].type().isFloat() && node.type == ScalarType::Int ? saturateToInteger(x[0]) : x[0].to(type);
  case ExprOp::Neg: return -x[0];
  case ExprOp::Abs: return absOf(x[0]);
  case ExprOp::Add: return x[0] + x[1];
  case ExprOp::Sub: return x[0] - x[1];
  case ExprOp::Mul: return x[0] * x[1];
  case ExprOp::FloorDiv: return floorDivide(x[0], x[1]);
  case ExprOp::Mod: return modulo(x[0], x[1]);
  case ExprOp::Pow: return power(x[0], x[1]);
  case ExprOp::Min: return minOf(x[0], x[1]);
  case ExprOp::Max: return maxOf(x[0], x[1]);
  case ExprOp::Clamp: return clamp(x[0], x[1], x[2]);
  case ExprOp::Not: return x[0] ^ -1;
  case ExprOp::And: return x[0] & x[1];
  case ExprOp::Or: return x[0] | x[1];
  case ExprOp::Xor: return x[0] ^ x[1];
  case ExprOp::ShiftLeft: return choose(x[1] >= 0 && x[1] < 64, x[0] << (x[1] & 63), 0);
  case ExprOp::ShiftRight: return x[0] >> choose(x[1] < 0, 63, minOf(x[1], 63));
  case ExprOp::Less: return x[0] < x[1];
  case ExprOp::LessEqual: return x[0] <= x[1];
  case ExprOp::Greater: return x[0] > x[1];
  case ExprOp::GreaterEqual: return x[0] >= x[1];
  case ExprOp::Equal: return eq(x[0], x[1]);
  case ExprOp::NotEqual: return ne(x[0], x[1]);
  case ExprOp::Select: return choose(x[0], x[1], x[2]);
  case ExprOp::Div: return x[0] / x[1];
  case ExprOp::Exp: return emit.emit<math::ExpOp>(x[0]);
  case ExprOp::Exp2: return emit.emit<math::Exp2Op>(x[0]);
  case ExprOp::Log: return emit.emit<math::LogOp>(x[0]);
  case ExprOp::Log2: return emit.emit<math::Log2Op>(x[0]);
  case ExprOp::Log1p: return emit.emit<math::Log1pOp>(x[0]);
  case ExprOp::Tanh: return emit.emit<math::TanhOp>(x[0]);
  case ExprOp::Sigmoid: return emit.emit<attn::SigmoidOp>(x[0]);
  case ExprOp::Erf: return emit.emit<math::ErfOp>(x[0]);
  case ExprOp::Sqrt: return emit.emit<math::SqrtOp>(x[0]);
  case ExprOp::Rsqrt: return emit.emit<math::RsqrtOp>(x[0]);
  case ExprOp::Sin: return emit.emit<math::SinOp>(x[0]);
  case ExprOp::Cos: return emit.emit<math::CosOp>(x[0]);
  case ExprOp::Atan: return emit.emit<math::AtanOp>(x[0]);
  case ExprOp::Floor: return emit.emit<math::FloorOp>(x[0]);
  case ExprOp::Ceil: return emit.emit<math::CeilOp>(x[0]);
  case ExprOp::WithGradient: return emit.emit<attn::WithGradientOp>(x[0], x[1]);
  case ExprOp::RoundToBf16: return emit.emit<attn::RoundOp>(x[0], Type(emit.getBF16Type()));
  case ExprOp::RoundToF16: return emit.emit<attn::RoundOp>(x[0], Type(emit.getF16Type()));
  }
  fail(ErrorKind::Internal, "an expression holds an unknown operation");
}

} // namespace

static_assert(static_cast<int>(attn::Variable::KeyLength) == static_cast<int>(ModVariable::KeyLength));

void importExpr(Emitter& emit, Region& region, const Expr& expr, StringRef file, ArrayRef<Value> tensors,
                ArrayRef<Value> sums) {
  const mlir::Location nodeLocation = emit.getLoc();
  emit.fill(region, {}, [&](Block&) {
    Scalars values;
    for (const ExprNode& node : expr.nodes) {
      emit.setLoc(mlir::FileLineColLoc::get(emit.getContext(), file, node.line, node.column));
      const Scalars operands =
          llvm::map_to_vector(node.operands, [&](int operand) { return values[operand]; });
      values.push_back(importNode(emit, node, operands, tensors, sums));
    }
    attn::YieldOp::create(emit, values.back().value());
  });
  emit.setLoc(nodeLocation);
}

} // namespace samebits::inline frontend
