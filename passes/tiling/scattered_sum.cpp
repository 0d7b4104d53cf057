#include "passes/tiling/scattered_sum.h"

#include "ir/wave.h"

namespace samebits::passes {

/// The largest term of an element becomes an integer below 2^30. Each term is then off by at most 2^-30 of
/// it, less than one f32 addition would lose, and 2^33 such terms fit the sum.
static Scalar fixedPointExponent(Scalar peak) {
  return 29 + 127 - shiftRightUnsigned(peak.bitcast(peak.emitter().getI32Type()), 23);
}

ScatteredSum::ScatteredSum(PlanBuilder& plan, const View& result, attn::Order order)
    : plan(&plan), result(result) {
  const bool isExact = order == attn::Order::Exact;
  sums = plan.allocate(isExact ? Type(plan.emit.getI64Type()) : Type(plan.emit.getF32Type()), result.shape);
  plan.clear(sums);
  if (isExact) {
    peaks = plan.allocate(plan.emit.getF32Type(), result.shape);
    plan.clear(*peaks);
  }
}

void ScatteredSum::add(int pass, ArrayRef<Scalar> indices, Scalar term, Scalar guard) const {
  Emitter& emit = plan->emit;
  emit.when(guard, [&] {
    if (peaks && pass == 0) {
      // Magnitudes order as their bits do, with NaN above infinity.
      wave::AtomicMaxOp::create(emit, peaks->addressOf(indices).value(),
                                absOf(term).bitcast(emit.getI32Type()).value());
      return;
    }
    if (peaks) {
      // Beside an infinite term, the low half of the sum counts each +inf and the high half each -inf.
      const Scalar peak = peaks->read(indices);
      const Scalar count = choose(eq(term, -INFINITY), emit.i64(int64_t{1} << 32), eq(term, INFINITY).i64());
      const Scalar fixed =
          emit.emit<math::RoundEvenOp>(emit.emit<wave::LdexpOp>(term, fixedPointExponent(peak)));
      term = choose(peak < INFINITY, choose(peak < INFINITY, fixed, 0).i32().i64(), count);
    }
    wave::AtomicAddOp::create(emit, sums.addressOf(indices).value(), term.value());
  });
}

void ScatteredSum::finish() const {
  plan->forEachPoint("finish_sum", result.shape, [&](ArrayRef<Scalar> indices) {
    Scalar sum = sums.read(indices).f32();
    if (peaks) {
      const Scalar peak = peaks->read(indices);
      const Scalar counts = sums.read(indices);
      const Scalar infinite = choose(ne(counts.i32(), 0), peak, 0) - choose(ne(counts >> 32, 0), peak, 0);
      sum = choose(peak < INFINITY, plan->emit.emit<wave::LdexpOp>(sum, -fixedPointExponent(peak)),
                   choose(eq(peak, INFINITY), infinite, peak));
    }
    result.write(indices, sum);
  });
}

} // namespace samebits::passes
