#include "passes/tiling/backward.h"

#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/nodes.h"

namespace samebits {

Backward::Backward(PlanBuilder& plan, attn::AttentionGradOp op)
    : plan(plan), op(op), scores(plan, op), softmax(scores.unit(), scores.element),
      outGradient(scores.queries.byHead(
          AlignedRows(plan, plan.viewOf(op.getOutGradient()), scores.queries.positionAxis()).copyIn().view)),
      terms(scores.queries.rowsByHead(plan.viewOf(op.getTerms()))) {}

static Scalar exists(const ScorePlace& place) {
  return place.query < place.queries.length && place.key < place.keys.length;
}

/// Shifts are nearly always zero. Left to a branch, they take no registers outside it.
Value Backward::weightsWithRareShifts(Tiles& tiles, const Step& step, PlaceOf placeOf) {
  auto columns = [&] { return tiles.columnNumbers(step.columns, step.firstColumn); };
  const Value shifts = step.terms[attn::ShiftTerm];
  const Scalar isShifted = tiles.any(tiles.map(shifts, [](ArrayRef<Scalar> x) { return ne(x[0], 0); }));
  Values logits{tiles.map({step.products, step.rows, columns()},
                          [&](ArrayRef<Scalar> x) { return scores.modified(x[0], placeOf(x[1], x[2])); })};
  logits = plan.emit.when(isShifted, logits, [&] {
    return Values{tiles.map({logits[0], shifts}, [](ArrayRef<Scalar> x) { return x[0] - x[1]; })};
  });
  auto keepOnly = [&](Value tile, function_ref<Scalar(const ScorePlace&)> keeps) {
    return Values{tiles.map({tile, step.rows, columns()}, [&](ArrayRef<Scalar> x) {
      return choose(keeps(placeOf(x[1], x[2])), x[0], -INFINITY);
    })};
  };
  logits = plan.emit.when(step.isPartial, logits, [&] {
    const Values kept = keepOnly(logits[0], [&](const ScorePlace& place) { return scores.keeps(place); });
    const Scalar overhangs = tiles.any(tiles.map(step.rows, [&](ArrayRef<Scalar> x) {
      return !exists(placeOf(x[0], step.firstColumn + (step.columns - 1)));
    }));
    return plan.emit.when(overhangs, kept, [&] { return keepOnly(kept[0], exists); });
  });
  return tiles.map({logits[0], step.terms[attn::LogarithmTerm]},
                   [&](ArrayRef<Scalar> x) { return softmax.weight(x[0], x[1]); });
}

Value Backward::weights(Tiles& tiles, const Step& step, PlaceOf placeOf) {
  // A narrow tile has registers to spare, and gains more from one block with all of its exponentials.
  if (plan.target.hasGroups() && step.columns > columnStep)
    return weightsWithRareShifts(tiles, step, placeOf);
  auto columns = [&] { return tiles.columnNumbers(step.columns, step.firstColumn); };
  const Values inputs{step.products, step.rows, columns(), step.terms[attn::ShiftTerm],
                      step.terms[attn::LogarithmTerm]};
  const Value unmasked = tiles.map(inputs, [&](ArrayRef<Scalar> x) {
    return softmax.weight(scores.modified(x[0], placeOf(x[1], x[2])) - x[3], x[4]);
  });
  return plan.emit.when(step.isPartial, unmasked, [&] {
    return Values{tiles.map({unmasked, step.rows, columns()}, [&](ArrayRef<Scalar> x) {
      const ScorePlace place = placeOf(x[1], x[2]);
      return choose(exists(place) && scores.keeps(place), x[0], 0);
    })};
  })[0];
}

Scalar Backward::scoreGradient(const ScorePlace& place, Scalar product, Scalar weight, Scalar weightGradient,
                               Scalar delta, OnTerm onTerm) {
  const Scalar gradient = weight * (weightGradient - delta);
  if (op.getScoreGrad().empty())
    return gradient;
  // The mod's derivative may be NaN where the weight is zero.
  const Scalar counts = ne(weight, 0);
  const Scalar result = scores.evaluate(op.getScoreGrad(), place, product * scores.scale,
                                        [&](Operation* leaf, ValueRange operands) -> std::optional<Values> {
                                          if (isa<attn::VariableOp>(leaf))
                                            return Values{gradient};
                                          auto term = dyn_cast<attn::AccumulateOp>(leaf);
                                          if (!term)
                                            return std::nullopt;
                                          if (const Scalars x = plan.emit.wrap(operands); onTerm)
                                            onTerm(static_cast<int>(term.getSum()), x[0], counts && x[1],
                                                   ArrayRef(x).drop_front(2));
                                          return Values();
                                        })[0];
  return result.value() == gradient.value() ? gradient : choose(counts, result, 0);
}

Values Backward::walk(Tiles& tiles, const Schedule& schedule, const OwnRows& own, Scalar headCount,
                      Operand share, ValueRange inits,
                      function_ref<Values(Scalar, Scalar, Scalar, ValueRange)> step) {
  Emitter& emit = plan.emit;
  using Body = function_ref<Values(Scalar head, ValueRange)>;
  auto forHeads = [&](bool isEach, Scalar firstHead, ValueRange carried, Body body) {
    if (!isEach || headCount.constant() == 1)
      return body(firstHead, carried);
    return emit.loop(firstHead, firstHead + headCount, 1, carried, body);
  };
  const bool variesByHead = scores.maskVariesByHead();
  const Scalar length =
      (own.origin.columns == attn::Side::Query ? own.origin.queries : own.origin.keys).length;
  return emit.loop(0, length, schedule.sweepLength(), inits, [&](Scalar start, ValueRange beforeSweep) {
    return forHeads(
        variesByHead, own.origin.head, beforeSweep, [&](Scalar firstHead, ValueRange beforeHeads) {
          OwnRows inHead = own;
          inHead.origin.head = firstHead;
          TileClasses classes = scores.classify(inHead, schedule, start, Direction::Ascending);
          classes.visited = classes.visited & share;
          classes.full = choose(own.block.first + own.count <= own.end(), classes.full, 0);
          return emit.when(ne(classes.visited, 0), beforeHeads, [&] {
            return forHeads(!variesByHead, firstHead, beforeHeads, [&](Scalar head, ValueRange carried) {
              return tiles.sweep(classes.visited, schedule.staggered, carried,
                                 [&](Scalar bit, ValueRange soFar) {
                                   return step(head, classes.firstOf(bit), classes.isPartial(bit), soFar);
                                 });
            });
          });
        });
  });
}

void tileNode(PlanBuilder& plan, attn::AttentionGradOp op) {
  Backward backward(plan, op);
  auto has = [&](int sum) { return static_cast<bool>(op.findSum(sum)); };
  if (has(attn::QuerySum) || llvm::any_of(op.getSums(), [](int sum) { return sum >= attn::FirstCaptured; }))
    backward.walkByQueries(has(attn::QuerySum));
  if (has(attn::KeySum) && has(attn::ValueSum) && !fitsKeyAndValueGradients(backward.scores)) {
    backward.walkByKeys(true, false);
    backward.walkByKeys(false, true);
  } else if (has(attn::KeySum) || has(attn::ValueSum)) {
    backward.walkByKeys(has(attn::KeySum), has(attn::ValueSum));
  }
}

} // namespace samebits
