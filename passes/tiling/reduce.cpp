// Reductions. The order of the tree is part of the numerics: terms are dealt in runs of 8 to 256 parts in
// turn, each part takes its own in index order, and the parts meet in a balanced tree, neighbours first. A
// thread holds a part, or two. An empty part changes no bit, so a short row takes fewer threads.
//
// The nodes that follow a reduction and stay within its rows, as those of a norm or a softmax do, share its
// kernel. They then find the row in a cache.

#include "ir/halves.h"
#include "passes/tiling/nodes.h"
#include "passes/tiling/prologue.h"
#include "passes/tiling/runs.h"

namespace samebits::passes {
namespace {

constexpr int partCount = 256;
constexpr int termsInTurn = 8;
constexpr int roundLength = partCount * termsInTurn;
/// A term of more ops is not repeated for each place in a run.
constexpr size_t mostUnrolledOps = 128;
/// Bounds the arguments of a kernel.
constexpr size_t mostSharedLoads = 24;

bool isShort(Operation* node) {
  return node->getRegion(0).front().getOperations().size() <= mostUnrolledOps;
}

/// `first`, and the reductions and maps after it that read of each other only their own row's results.
SmallVector<Operation*> nodesOfRows(const Target& target, attn::ReduceOp first) {
  const ArrayRef<int64_t> domain = first.getDomain();
  SmallVector<Operation*> nodes{first};
  size_t loads = llvm::range_size(first.getTerm().getOps<attn::LoadOp>());
  for (Operation* node = first->getNextNode(); isa_and_present<attn::ReduceOp, attn::MapOp>(node);
       node = node->getNextNode()) {
    auto reduction = dyn_cast<attn::ReduceOp>(node);
    const Type element = attn::typeOf(node->getResult(0)).getElementType();
    bool fits =
        (attn::domainOf(node) == domain || (!reduction && attn::domainOf(node) == domain.drop_back())) &&
        !(reduction && reduction.getKind() == attn::Reduction::SumInOrder) &&
        (element.isF32() || isShortFloat(element));
    bool gains = static_cast<bool>(reduction);
    for (attn::LoadOp load : node->getRegion(0).getOps<attn::LoadOp>()) {
      ++loads;
      if (!fits || !llvm::is_contained(nodes, load.getTensor().getDefiningOp()))
        continue;
      gains = true;
      fits = plainAxesOf(load, domain) == llvm::to_vector(llvm::seq<unsigned>(domain.size() - 1));
    }
    if (!fits || !gains || loads > mostSharedLoads ||
        (!reduction && Prologue::takes(target, cast<attn::MapOp>(node))))
      break;
    nodes.push_back(node);
  }
  return nodes;
}

class RowKernel {
public:
  RowKernel(PlanBuilder& plan, attn::ReduceOp first)
      : plan(plan), emit(plan.emit), nodes(nodesOfRows(plan.target, first)),
        shape(plan.shapeOf(first.getType().getDims())), length(plan.extentOf(first.getDomain().back())),
        waves(partCount / plan.target.waveSize) {
    for (Operation* node : nodes)
      plan.define(node->getResult(0));
    const Scalar isAligned = canUseVectors();
    for (const bool each : {true, false}) {
      usesVectors = each;
      launch(each ? isAligned : !isAligned);
    }
  }

private:
  bool runsAlongRow(Operation* node) const { return attn::domainOf(node).size() > shape.size(); }

  Scalar canUseVectors() {
    Scalar fits = emit.boolean(true);
    for (Operation* node : nodes) {
      if (!runsAlongRow(node))
        continue;
      const Runs runs(plan, node->getRegion(0));
      if (!runs.hasVectors() || !isShort(node))
        return emit.boolean(false);
      fits = fits && runs.areAligned();
      if (isa<attn::MapOp>(node))
        fits = fits && Runs::isAligned(plan.viewOf(node->getResult(0)), shape.size());
    }
    return fits;
  }

  void launch(Scalar needed) {
    if (needed.constant() == 0)
      return;
    const int termsInThread = usesVectors ? Runs::length : termsInTurn;
    threads = emit.i64(1);
    for (int fewer = 1; fewer * termsInThread < roundLength; fewer *= 2)
      threads = choose(length > fewer * termsInThread, 2 * fewer, threads);
    const Scalar rows = productOf(emit, shape);
    const Scalar together = partCount / threads;
    auto kernel = [&](Scalar workgroup) {
      const Scalar thread = emit.emit<wave::ThreadOp>();
      part = thread & (threads.i32() - 1);
      const Scalar number = workgroup.unsignedI64() * together +
                            (thread >> emit.emit<math::CountTrailingZerosOp>(threads.i32())).unsignedI64();
      row = indicesIn(shape, minOf(number, rows - 1));
      for (auto [index, node] : llvm::enumerate(nodes))
        compute(node, number < rows, static_cast<int>(index * waves * sizeof(float)));
    };
    plan.dispatch("reduce", choose(needed, ceilDiv(rows, together), 0), waves, kernel,
                  static_cast<int>(nodes.size() * waves * sizeof(float)), /*paired=*/usesVectors);
  }

  void compute(Operation* node, Scalar exists, int sharedOffset) {
    const View out = plan.viewOf(node->getResult(0));
    auto reduction = dyn_cast<attn::ReduceOp>(node);
    if (!reduction && runsAlongRow(node))
      return emit.when(exists, [&] { mapRow(node, out); });
    isMaximum = reduction && reduction.getKind() == attn::Reduction::Max;
    const Scalar result = reduction ? acrossThreads(reducePart(node), sharedOffset) : evaluate(node, {});
    emit.when(eq(part, 0) && exists, [&] { out.write(row, result); });
    ofRow[node->getResult(0)] = isShortFloat(out.element)
                                    ? widenHalf(out.element, roundPair(out.element, result, result), 0)
                                    : result;
  }

  std::optional<Values> knownValue(Operation* op, ValueRange /*operands*/) const {
    auto load = dyn_cast<attn::LoadOp>(op);
    return load && ofRow.contains(load.getTensor()) ? std::optional(Values{ofRow.at(load.getTensor())})
                                                    : std::nullopt;
  }

  Scalars pointAt(ArrayRef<Scalar> index) const {
    return llvm::to_vector(llvm::concat<const Scalar>(row, index));
  }

  Scalar evaluate(Operation* node, ArrayRef<Scalar> index) {
    return plan.evaluateAt(node->getRegion(0), pointAt(index),
                           std::bind_front(&RowKernel::knownValue, this))[0];
  }

  Values forEachRun(Operation* node, ValueRange inits, Runs::Take take) {
    return Runs(plan, node->getRegion(0))
        .forEach(row, (part * Runs::length).unsignedI64(), roundLength,
                 std::bind_front(&RowKernel::knownValue, this), inits, take);
  }

  void mapRow(Operation* node, const View& out) {
    if (usesVectors) {
      forEachRun(node, {}, [&](Scalar first, ArrayRef<Scalar> elements, ValueRange) {
        Runs::write(out, pointAt(first), elements);
        return Values();
      });
      return;
    }
    // All loads come before any store, so that they are in flight together.
    const int count = isShort(node) ? 4 : 1;
    emit.forEach(part.unsignedI64(), length, threads * count, [&](Scalar first) {
      const Scalars elements = llvm::map_to_vector(llvm::seq(count), [&](int number) {
        return evaluate(node, minOf(first + threads * number, length - 1));
      });
      for (const int number : llvm::seq(count))
        emit.when(first + threads * number < length,
                  [&] { out.write(pointAt(first + threads * number), elements[number]); });
    });
  }

  Scalar neutral() { return emit.f32(isMaximum ? -INFINITY : 0); }
  Scalar combine(Scalar a, Scalar b) const { return isMaximum ? maxOf(a, b) : a + b; }

  Scalar reducePart(Operation* node) {
    if (usesVectors) {
      static_assert(Runs::length == 2 * termsInTurn);
      const Scalars parts = emit.wrap(
          forEachRun(node, Values(2, neutral()), [&](Scalar, ArrayRef<Scalar> terms, ValueRange soFar) {
            Scalars totals = emit.wrap(soFar);
            for (auto [index, term] : llvm::enumerate(terms))
              totals[index / termsInTurn] = combine(totals[index / termsInTurn], term);
            return valuesOf(totals);
          }));
      return combine(parts[0], parts[1]);
    }
    const int unrolled = isShort(node) ? termsInTurn : 1;
    auto takeRun = [&](Scalar start, ValueRange before) {
      return emit.loop(0, emit.i32(termsInTurn), unrolled, before, [&](Scalar first, ValueRange soFar) {
        Scalar total = emit.wrap(soFar[0]);
        for (int offset = 0; offset < unrolled; ++offset) {
          const Scalar index = start + (part * termsInTurn + first + offset).unsignedI64();
          total = combine(total, choose(index < length, evaluate(node, minOf(index, length - 1)), neutral()));
        }
        return Values{total};
      });
    };
    return emit.wrap(emit.loop(0, length, roundLength, neutral().value(), takeRun)[0]);
  }

  /// Combines each `count` lanes, a power of two that counts as at most `most`.
  Scalar acrossLanes(Scalar value, Scalar count, int most) {
    for (int distance = 1; distance < most; distance *= 2)
      value = choose(distance < count, combine(value, emit.emit<wave::ExchangeOp>(value, uint32_t(distance))),
                     value);
    return value;
  }

  /// Each thread gets its row's total.
  Scalar acrossThreads(Scalar value, int sharedOffset) {
    const int lanes = plan.target.waveSize;
    value = acrossLanes(value, threads.i32(), lanes);
    return emit.wrap(emit.when(threads > lanes, value.value(), [&] {
      const Scalar wave = plan.wave(); // All lanes take part in this.
      const Scalar wavesInRow = (threads / lanes).i32();
      auto offsetOf = [&](Scalar wave) { return wave * sizeof(float) + sharedOffset; };
      emit.when(eq(plan.lane(), 0),
                [&] { wave::SharedStoreOp::create(emit, offsetOf(wave).value(), value.value()); });
      wave::BarrierOp::create(emit);
      const Scalar ofWave = emit.emit<wave::SharedLoadOp>(Type(emit.getF32Type()),
                                                          offsetOf(wave ^ (plan.lane() & (wavesInRow - 1))));
      return Values{acrossLanes(ofWave, wavesInRow, waves)};
    })[0]);
  }

  PlanBuilder& plan;
  Emitter& emit;
  SmallVector<Operation*> nodes;
  Scalars shape; ///< Of the rows.
  Scalar length;
  int waves;
  // Of the kernel that is being built.
  Scalar threads; ///< Of one row.
  bool usesVectors = false;
  Scalars row;
  Scalar part;
  DenseMap<Value, Scalar> ofRow; ///< What loads of the earlier nodes' results would give.
  bool isMaximum = false;
};

void addInOrder(PlanBuilder& plan, attn::ReduceOp op) {
  Emitter& emit = plan.emit;
  const View out = plan.define(op.getOut());
  plan.forEachPoint("sum", out.shape, [&](ArrayRef<Scalar> row) {
    // Unlike +0, -0 leaves every first term as it is.
    const Values total =
        emit.loop(0, plan.extentOf(op.getDomain().back()), 1, emit.f32(-0.0).value(),
                  [&](Scalar index, ValueRange soFar) {
                    Scalars point(row);
                    point.push_back(index);
                    return Values{emit.wrap(soFar[0]) + plan.evaluateAt(op.getTerm(), point)[0]};
                  });
    out.write(row, emit.wrap(total[0]));
  });
}

} // namespace

void tileNode(PlanBuilder& plan, attn::ReduceOp op) {
  if (op.getKind() == attn::Reduction::SumInOrder)
    addInOrder(plan, op);
  else if (!plan.isDefined(op.getOut())) // In the kernel of an earlier one.
    const RowKernel kernel(plan, op);
}

} // namespace samebits::passes
