#include "passes/tiling/scale.h"

namespace samebits::passes {

Scale::Scale(PlanBuilder& plan, double literal, Value input)
    : plan(&plan), literal(literal), input(input ? input.getDefiningOp<attn::InputOp>() : nullptr) {
  if (!input)
    return;
  // Positive floats order as their bits do, and the others lie beyond them.
  const Scalar bits = plan.host({.kind = tile::HostValue::Element, .id = this->input.getId()});
  plan.require(bits > std::bit_cast<int32_t>(0x1p-20F) && bits < std::bit_cast<int32_t>(0x1p20F),
               "the scale " + attn::nameOf(input) +
                   " must lie between 2^-20 and 2^20; write any other as a number");
}

Scalar Scale::fromHost(tile::HostValue kind, double factor) const {
  return plan->host({.kind = kind, .id = attn::InputOp(input).getId(), .factor = factor})
      .i32()
      .bitcast(plan->emit.getF32Type());
}

Scalar Scale::times(double factor) const {
  return input ? fromHost(tile::HostValue::Product, factor) : plan->emit.f32(factor * literal);
}

Scalar Scale::into(double dividend) const {
  return input ? fromHost(tile::HostValue::Quotient, dividend) : plan->emit.f32(dividend / literal);
}

} // namespace samebits::passes
