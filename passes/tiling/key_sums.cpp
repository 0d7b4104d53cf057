#include "passes/tiling/key_sums.h"

#include "ir/wave.h"

#include <numeric>

namespace samebits::passes {

using tile::Reduction;

/// The largest term of a row becomes an integer below 2^30, so 2^33 terms fit a sum.
static Scalar exponentFor(Scalar peak) {
  return 29 + 127 - shiftRightUnsigned(peak.bitcast(peak.emitter().getI32Type()), 23);
}

KeySums::KeySums(PlanBuilder& plan, const View& result, attn::Order order, int64_t block)
    : plan(&plan), result(result), run(static_cast<int>(std::gcd(block, plan.target.rowsPerWave))) {
  Emitter& emit = plan.emit;
  const bool isExact = order == attn::Order::Exact;
  const int lanes = plan.target.lanesPerRow;
  sums = plan.allocate(isExact ? Type(emit.getI64Type()) : Type(emit.getF32Type()),
                       {result.shape[0], result.shape[1], ceilDiv(result.shape[2], run),
                        emit.i64(paddedColumns(result) / lanes), emit.i64(run), emit.i64(lanes)});
  plan.clear(sums);
  if (isExact) {
    peaks = plan.allocate(emit.getF32Type(), ArrayRef(result.shape).drop_back());
    plan.clear(*peaks);
  }
}

Scalars KeySums::placeOf(ArrayRef<Scalar> row, Scalar column) const {
  const int lanes = plan->target.lanesPerRow;
  // The columns that a lane holds side by side.
  const int held =
      llvm::find_if(plan->target.laneBases, [](Position base) { return base.column != 0; })->column;
  return {row[0],       row[1],
          row[2] / run, column / (held * lanes) * held + column % held,
          row[2] % run, column / held % lanes};
}

void KeySums::add(int pass, Tiles& tiles, Value terms, Value rows, Scalar firstColumn,
                  function_ref<Row(Scalar)> rowAt) const {
  Emitter& emit = plan->emit;
  if (peaks && pass == 0) {
    const Value sizes = tiles.map(
        terms, [](ArrayRef<Scalar> x) { return choose(absOf(x[0]) < INFINITY, absOf(x[0]), INFINITY); });
    const Value largest = tiles.reduceAcrossLanes(
        Reduction::Max, tiles.reduceWithinLanes(Reduction::Max, sizes, plan->target.lanesPerRow));
    return tiles.forEach({rows, largest}, [&](ArrayRef<Scalar> x) {
      const Row row = rowAt(x[0]);
      // Magnitudes order as their bits do.
      emit.when(row.takesPart, [&] {
        wave::AtomicMaxOp::create(emit, peaks->addressOf(row.indices).value(),
                                  x[1].bitcast(emit.getI32Type()).value());
      });
    });
  }
  const Values ofRow = tiles.mapToMany(rows, [&](ArrayRef<Scalar> x) {
    const Row row = rowAt(x[0]);
    const Scalar peak = peaks ? peaks->read(row.indices, row.takesPart) : emit.f32(0);
    return Scalars{sums.addressOf(placeOf(row.indices, emit.i32(0))), row.takesPart && peak < INFINITY,
                   exponentFor(peak)};
  });
  const int width = tile::typeOf(terms).getColumns();
  const Value columns = tiles.columnNumbers(width, firstColumn);
  const bool mayOverhang = firstColumn.constant() != 0;
  tiles.forEach({terms, columns, ofRow[0], ofRow[1], ofRow[2]}, [&](ArrayRef<Scalar> x) {
    View row = sums;
    row.address = x[2];
    const Scalar address = row.addressOf(placeOf(Scalars(3, emit.i32(0)), x[1]));
    const Scalar term = peaks ? emit.emit<math::RoundEvenOp>(emit.emit<wave::LdexpOp>(x[0], x[4])) : x[0];
    emit.when(mayOverhang ? x[3] && x[1] < paddedColumns(result) : x[3], [&] {
      wave::AtomicAddOp::create(emit, address.value(), (peaks ? term.i32().i64() : term).value());
    });
  });
}

void KeySums::finish() const {
  plan->forEachPoint("finish_sum", result.shape, [&](ArrayRef<Scalar> indices) {
    Scalar sum = sums.read(placeOf(indices, indices.back())).f32();
    if (peaks) {
      const Scalar peak = peaks->read(indices.drop_back());
      sum = choose(peak < INFINITY, plan->emit.emit<wave::LdexpOp>(sum, -exponentFor(peak)), NAN);
    }
    result.write(indices, sum);
  });
}

} // namespace samebits::passes
