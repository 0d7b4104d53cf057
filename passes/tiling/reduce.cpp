// Reductions. The order of the tree is part of the numerics: terms are dealt in runs of 8 to 256 parts in
// turn, each part takes its own in index order, and the parts meet in a balanced tree, neighbours first. A
// thread holds a part. An empty part changes no bit, so a short row takes fewer threads.

#include "ir/wave.h"
#include "passes/tiling/nodes.h"

namespace samebits::passes {
namespace {

constexpr int runLength = 8;
constexpr int partCount = 256;
/// A term of more ops is not repeated for each place in a run.
constexpr size_t mostUnrolledOps = 128;

class Reduction {
public:
  Reduction(PlanBuilder& plan, attn::ReduceOp op)
      : plan(plan), emit(plan.emit), op(op), out(plan.define(op.getOut())),
        length(plan.extentOf(op.getDomain().back())) {}

  void addInOrder() {
    plan.forEachPoint("sum", out.shape, [&](ArrayRef<Scalar> row) {
      // Unlike +0, -0 leaves every first term as it is.
      const Values total =
          emit.loop(0, length, 1, emit.f32(-0.0).value(), [&](Scalar index, ValueRange soFar) {
            return Values{emit.wrap(soFar[0]) + termAt(row, index)};
          });
      out.write(row, emit.wrap(total[0]));
    });
  }

  void reduceAsTree() {
    Scalar threads = emit.i64(1); // Of one row.
    for (int fewer = 1; fewer < partCount; fewer *= 2)
      threads = choose(length > fewer * runLength, 2 * fewer, threads);
    const Scalar rows = productOf(emit, out.shape);
    const int waves = partCount / plan.target.waveSize;
    auto kernel = [&](Scalar workgroup) {
      const Scalar thread = emit.emit<wave::ThreadOp>();
      const Scalar part = thread % threads.i32();
      const Scalar number = workgroup.unsignedI64() * (partCount / threads) + thread / threads.i32();
      const Scalars row = indicesIn(out.shape, minOf(number, rows - 1));
      const Scalar total = acrossThreads(reducePart(row, part), threads.i32(), waves);
      emit.when(eq(part, 0) && number < rows, [&] { out.write(row, total); });
    };
    plan.dispatch("reduce", ceilDiv(rows, partCount / threads), waves, kernel, waves * int{sizeof(float)});
  }

private:
  bool isMaximum() { return op.getKind() == attn::Reduction::Max; }
  Scalar neutral() { return emit.f32(isMaximum() ? -INFINITY : 0); }
  Scalar combine(Scalar a, Scalar b) { return isMaximum() ? maxOf(a, b) : a + b; }

  Scalar termAt(ArrayRef<Scalar> row, Scalar index) {
    Scalars point(row);
    point.push_back(index);
    return plan.evaluateAt(op.getTerm(), point)[0];
  }

  Scalar reducePart(ArrayRef<Scalar> row, Scalar part) {
    const int unrolled = op.getTerm().front().getOperations().size() <= mostUnrolledOps ? runLength : 1;
    auto takeRun = [&](Scalar start, ValueRange before) {
      return emit.loop(0, emit.i32(runLength), unrolled, before, [&](Scalar first, ValueRange soFar) {
        Scalar total = emit.wrap(soFar[0]);
        for (int offset = 0; offset < unrolled; ++offset) {
          const Scalar index = start + (part * runLength + first + offset).unsignedI64();
          total = combine(total, choose(index < length, termAt(row, minOf(index, length - 1)), neutral()));
        }
        return Values{total};
      });
    };
    return emit.wrap(emit.loop(0, length, partCount * runLength, neutral().value(), takeRun)[0]);
  }

  /// Combines each `count` lanes, a power of two that counts as at most `most`.
  Scalar acrossLanes(Scalar value, Scalar count, int most) {
    for (int distance = 1; distance < most; distance *= 2)
      value = choose(distance < count, combine(value, emit.emit<wave::ExchangeOp>(value, uint32_t(distance))),
                     value);
    return value;
  }

  /// The first thread of each row gets its total.
  Scalar acrossThreads(Scalar value, Scalar threads, int waves) {
    const int lanes = plan.target.waveSize;
    value = acrossLanes(value, threads, lanes);
    return emit.wrap(emit.when(threads > lanes, value.value(), [&] {
      const Scalar wave = plan.wave(); // All lanes take part in this.
      auto offsetOf = [&](Scalar wave) { return wave * sizeof(float); };
      emit.when(eq(plan.lane(), 0),
                [&] { wave::SharedStoreOp::create(emit, offsetOf(wave).value(), value.value()); });
      wave::BarrierOp::create(emit);
      const Scalar ofWave =
          emit.emit<wave::SharedLoadOp>(Type(emit.getF32Type()), offsetOf((wave ^ plan.lane()) % waves));
      return Values{acrossLanes(ofWave, threads / lanes, waves)};
    })[0]);
  }

  PlanBuilder& plan;
  Emitter& emit;
  attn::ReduceOp op;
  View out;
  Scalar length;
};

} // namespace

void tileNode(PlanBuilder& plan, attn::ReduceOp op) {
  Reduction reduction(plan, op);
  if (op.getKind() == attn::Reduction::SumInOrder)
    reduction.addInOrder();
  else
    reduction.reduceAsTree();
}

} // namespace samebits::passes
