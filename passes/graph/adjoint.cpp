#include "passes/graph/adjoint.h"

#include "ir/module.h"

#include <llvm/ADT/TypeSwitch.h>

#include <numbers>

namespace samebits::passes {
namespace {

Scalars powerGradients(Scalar g, Scalar base, Scalar exponent, Scalar power) {
  Emitter& emit = g.emitter();
  const Scalar byBase =
      choose(eq(exponent, 0), 0, g * (exponent * emit.emit<math::PowFOp>(base, exponent - 1)));
  const Scalar byExponent =
      choose(eq(base, 0) && exponent >= 0, 0, g * (power * emit.emit<math::LogOp>(base)));
  return {byBase, byExponent};
}

/// The gradient of each operand of an op that is smooth, or that is constant between its steps.
Scalars smoothGradients(Operation* op, Scalar g, ArrayRef<Scalar> x, Scalar y) {
  Emitter& emit = g.emitter();
  using std::numbers::ln2;
  return llvm::TypeSwitch<Operation*, Scalars>(op)
      .Case([&](arith::AddFOp) { return Scalars{g, g}; })
      .Case([&](arith::SubFOp) { return Scalars{g, -g}; })
      .Case([&](arith::NegFOp) { return Scalars{-g}; })
      .Case([&](arith::MulFOp) { return Scalars{g * x[1], g * x[0]}; })
      .Case([&](arith::DivFOp) { return Scalars{g / x[1], -(g * (y / x[1]))}; })
      .Case([&](arith::RemFOp) { return Scalars{g, -(g * emit.emit<math::RoundEvenOp>((x[0] - y) / x[1]))}; })
      .Case([&](math::FmaOp) { return Scalars{g * x[1], g * x[0], g}; })
      .Case([&](math::AbsFOp) { return Scalars{choose(x[0] > 0, g, choose(x[0] < 0, -g, 0))}; })
      .Case([&](math::PowFOp) { return powerGradients(g, x[0], x[1], y); })
      .Case([&](math::ExpOp) { return Scalars{g * y}; })
      .Case([&](math::Exp2Op) { return Scalars{g * y * ln2}; })
      .Case([&](math::LogOp) { return Scalars{g / x[0]}; })
      .Case([&](math::Log2Op) { return Scalars{g / (x[0] * ln2)}; })
      .Case([&](math::Log1pOp) { return Scalars{g / (x[0] + 1)}; })
      .Case([&](math::TanhOp) { return Scalars{g * multiplyAdd(-y, y, 1)}; })
      .Case([&](attn::SigmoidOp) { return Scalars{g * (y * (1 - y))}; })
      .Case([&](math::ErfOp) {
        return Scalars{g * (emit.emit<math::ExpOp>(-(x[0] * x[0])) * (2 * std::numbers::inv_sqrtpi))};
      })
      .Case([&](math::SqrtOp) { return Scalars{g / (y * 2)}; })
      .Case([&](math::RsqrtOp) { return Scalars{g * (y * y * y * -0.5)}; })
      .Case([&](math::SinOp) { return Scalars{g * emit.emit<math::CosOp>(x[0])}; })
      .Case([&](math::CosOp) { return Scalars{-(g * emit.emit<math::SinOp>(x[0]))}; })
      .Case([&](math::AtanOp) { return Scalars{g / multiplyAdd(x[0], x[0], 1)}; })
      .Case<arith::ExtFOp, arith::TruncFOp, attn::RoundOp>([&](auto) { return Scalars{g.to(x[0].type())}; })
      .Default([](Operation*) { return Scalars{}; });
}

SmallVector<Adjoint> operandAdjoints(Operation* op, const Adjoint& result, ArrayRef<Scalar> x, Scalar y) {
  const auto [g, live] = result;
  if (isa<arith::SelectOp>(op))
    return {{}, {g, live && x[0]}, {g, live && !x[0]}};
  if (isa<attn::WithGradientOp>(op))
    return {{}, result};
  if (isa<arith::MinimumFOp, arith::MaximumFOp>(op)) {
    const bool isMinimum = isa<arith::MinimumFOp>(op);
    const Scalar share = choose(eq(x[0], x[1]), g * 0.5, g);
    return {{share, live && !(isMinimum ? x[0] > x[1] : x[0] < x[1])},
            {share, live && !(isMinimum ? x[1] > x[0] : x[1] < x[0])}};
  }
  return llvm::map_to_vector(smoothGradients(op, g, x, y),
                             [&](Scalar gradient) { return Adjoint{gradient, result.live}; });
}

Adjoint add(const Adjoint& a, const Adjoint& b) {
  if (a.live.value() == b.live.value())
    return {a.gradient + b.gradient, a.live};
  return {a.settled() + b.settled(), a.live || b.live};
}

} // namespace

void emitAdjoints(Region& region, RegionCopy& copy, const Adjoint& seed,
                  function_ref<void(Operation*, const Adjoint&)> onLeaf) {
  DenseMap<Value, Adjoint> adjoints{{attn::yieldedBy(region).front(), seed}};
  for (Operation& op : llvm::reverse(region.front().without_terminator())) {
    const auto found = adjoints.find(op.getResult(0));
    if (found == adjoints.end())
      continue;
    const Adjoint adjoint = found->second;
    if (isa<attn::LoadOp, attn::VariableOp>(op)) {
      onLeaf(&op, {adjoint.gradient.f32(), adjoint.live});
      continue;
    }
    const Scalars operands = llvm::map_to_vector(op.getOperands(), [&](Value x) { return copy[x]; });
    for (auto [operand, term] :
         llvm::zip(op.getOperands(), operandAdjoints(&op, adjoint, operands, copy[op.getResult(0)]))) {
      if (!operand.getType().isFloat() || !term.gradient.isSet())
        continue;
      const auto [entry, isFirst] = adjoints.try_emplace(operand, term);
      if (!isFirst)
        entry->second = add(entry->second, term);
    }
  }
}

LogicalResult dropGradientPaths(ModuleOp module) {
  module.walk([](attn::WithGradientOp op) { op.replaceAllUsesWith(op.getValue()); });
  eraseDeadOps(module);
  return success();
}

} // namespace samebits::passes
