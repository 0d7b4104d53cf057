#include "passes/tiling/backward.h"

#include "ir/wave.h"
#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/table_tiles.h"

namespace samebits::passes {

Backward::Backward(PlanBuilder& plan, attn::AttentionGradOp op)
    : plan(plan), op(op), scores(plan, op),
      outGradient(scores.queries.byHead(
          AlignedRows(plan, plan.viewOf(op.getOutGradient()), scores.queries.positionAxis()).copyIn().view)) {
  if (!plan.isDefined(op.getTerms()))
    missingTerms.emplace(plan, op.getTerms().getDefiningOp<attn::RowTermsOp>(), &outGradient);
  terms = scores.queries.rowsByHead(plan.viewOf(op.getTerms()));
}

Value Backward::cut(Tiles& tiles, const Step& step, PlaceOf placeOf, Value tile, double fill) {
  const Visit& visit = step.visit;
  const Segment& segment = visit.classes.segment;
  const Scalar first = visit.first();
  auto keepOnly = [&](Value whole, function_ref<Scalar(const ScorePlace&)> keeps) {
    return tiles.map({whole, step.rows, tiles.columnNumbers(visit.columns, first)},
                     [&](ArrayRef<Scalar> x) { return choose(keeps(placeOf(x[1], x[2])), x[0], fill); });
  };
  return plan.emit.when(visit.isCut(), tile, [&] {
    const Value kept =
        visit.iterator.applyMask(visit.classes, visit.bit, first, visit.columns, tile, keepOnly);
    const Scalar overhangs = tiles.any(tiles.map(step.rows, [&](ArrayRef<Scalar> x) {
      const Scalar hasLast = placeOf(x[0], first + (visit.columns - 1)).exists();
      return !(visit.corner.keys.startsEarly ? hasLast && first >= 0 : hasLast);
    }));
    return plan.emit.when(overhangs || segment.isMixed, kept, [&] {
      return Values{keepOnly(kept, [&](const ScorePlace& place) {
        return place.exists() && visit.iterator.takesPart(segment, place);
      })};
    });
  })[0];
}

Value Backward::mapLogits(Tiles& tiles, const Step& step, PlaceOf placeOf, ValueRange more,
                          function_ref<Scalar(Scalar, ArrayRef<Scalar>)> body) {
  const Visit& visit = step.visit;
  const TableTiles tables(scores, step.queries ? visit.columns : 0);
  Values inputs = step.queries ? tables.fetch(tiles, *step.queries, visit.first()) : Values();
  inputs.insert(inputs.begin(),
                {step.products, step.rows, tiles.columnNumbers(visit.columns, visit.first())});
  llvm::append_range(inputs, more);
  return tiles.map(inputs, [&](ArrayRef<Scalar> x) {
    return body(scores.modified(x[0], placeOf(x[1], x[2]), tables.loads(), x.drop_front(3)),
                x.take_back(more.size()));
  });
}

/// Shifts are nearly always zero. Left to a branch, they take no registers outside it.
Value Backward::weightsWithRareShifts(Tiles& tiles, const Step& step, PlaceOf placeOf) {
  const Value shifts = step.terms[attn::ShiftTerm];
  const Scalar isShifted = step.isShifted.isSet()
                               ? step.isShifted
                               : tiles.any(tiles.map(shifts, [](ArrayRef<Scalar> x) { return ne(x[0], 0); }));
  Values logits{mapLogits(tiles, step, placeOf, {}, [](Scalar logit, ArrayRef<Scalar>) { return logit; })};
  logits = plan.emit.when(isShifted, logits, [&] {
    return Values{tiles.map({logits[0], shifts}, [](ArrayRef<Scalar> x) { return x[0] - x[1]; })};
  });
  const Value kept = cut(tiles, step, placeOf, logits[0], -INFINITY);
  const Value offsets = step.terms[attn::LogarithmTerm];
  auto weigh = [&](Value chunk, Value own) {
    return tiles.map({chunk, own}, [&](ArrayRef<Scalar> x) { return scores.softmax.weight(x[0], x[1]); });
  };
  if (!step.waitsHalfway)
    return weigh(kept, offsets);
  return tiles.inChunks(
      kept, step.visit.columns,
      [&](Value chunk, int first) -> Value {
        const Value weights =
            weigh(chunk, tiles.columnsOf(offsets, first, first + tile::typeOf(chunk).getColumns()));
        return first == 0 ? tile::HalfwayOp::create(plan.emit, weights, weights) : weights;
      },
      columnStep);
}

/// No exponential precedes the branch, so all of them can hide behind later matrix instructions.
Value Backward::weightsAfterOneBranch(Tiles& tiles, const Step& step, PlaceOf placeOf) {
  const Value logits =
      mapLogits(tiles, step, placeOf, {}, [](Scalar logit, ArrayRef<Scalar>) { return logit; });
  const Value offsets = step.terms[attn::LogarithmTerm];
  const Value usual =
      tiles.map({logits, offsets}, [&](ArrayRef<Scalar> x) { return scores.softmax.exponent(x[0], x[1]); });
  const Values exponents = plan.emit.when(step.visit.isCut() || step.isShifted, usual, [&] {
    const Values shifted = plan.emit.when(step.isShifted, usual, [&] {
      return Values{tiles.map({logits, step.terms[attn::ShiftTerm], offsets}, [&](ArrayRef<Scalar> x) {
        return scores.softmax.exponent(x[0] - x[1], x[2]);
      })};
    });
    return Values{cut(tiles, step, placeOf, shifted[0], -INFINITY)};
  });
  return tiles.map(exponents[0], [&](ArrayRef<Scalar> x) { return plan.emit.emit<wave::Exp2Op>(x[0]); });
}

Value Backward::weights(Tiles& tiles, const Step& step, PlaceOf placeOf) {
  const Visit& visit = step.visit;
  if (step.isShifted.isSet() && !isAsynchronous(scores))
    return weightsAfterOneBranch(tiles, step, placeOf);
  // A narrow tile whose shifts are in registers gains more from one block with all of its exponentials. So
  // does any tile whose exponentials must be placed between its matrix instructions.
  if (step.isShifted.isSet() || (isAsynchronous(scores) && visit.columns > columnStep))
    return weightsWithRareShifts(tiles, step, placeOf);
  const Value unmasked =
      mapLogits(tiles, step, placeOf, {step.terms[attn::ShiftTerm], step.terms[attn::LogarithmTerm]},
                [&](Scalar logit, ArrayRef<Scalar> x) { return scores.softmax.weight(logit - x[0], x[1]); });
  return cut(tiles, step, placeOf, unmasked, 0);
}

Value Backward::withoutMasked(Tiles& tiles, const Visit& visit, Value weights, Value differences) {
  if (!scores.mask.exists() || plan.target.zeroAbsorbsNan)
    return differences;
  return plan.emit.when(visit.isCut(), differences, [&] {
    return Values{
        tiles.map({weights, differences}, [](ArrayRef<Scalar> x) { return choose(ne(x[0], 0), x[1], 0); })};
  })[0];
}

Scalar Backward::scoreGradient(const ScorePlace& place, Scalar product, Scalar weight, Scalar difference,
                               OnTerm onTerm) {
  const Scalar gradient =
      plan.target.zeroAbsorbsNan ? plan.emit.emit<wave::WeighOp>(weight, difference) : weight * difference;
  if (op.getScoreGrad().empty())
    return gradient;
  // The mod's derivative may be NaN where the weight is zero.
  const Scalar counts = ne(weight, 0);
  const Scalar result = scores.evaluateAt(product * scores.scale.value(), op.getScoreGrad(), place,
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

Values Backward::walk(Tiles& tiles, const Walk& walk, ValueRange inits,
                      function_ref<Values(const Visit&, ValueRange)> step) {
  Emitter& emit = plan.emit;
  const TileIterator iterator(scores, walk.own, walk.schedule);
  auto headsIn = [&](const Segment& segment) {
    return walk.headsIn ? walk.headsIn(segment) : std::pair(emit.i32(0), walk.headCount);
  };
  // The heads share their classes, unless the mask tells them apart.
  auto forHeads = [&](bool isEach, const Segment& segment, ValueRange carried, TileIterator::Visit body) {
    if (!isEach || walk.headCount.constant() == 1)
      return body(segment, carried);
    const auto [first, end] = headsIn(segment);
    return emit.loop(segment.corner.head + first, segment.corner.head + end, 1, carried,
                     [&](Scalar head, ValueRange soFar) {
                       Segment inHead = segment;
                       inHead.corner.head = head;
                       return body(inHead, soFar);
                     });
  };
  auto sweep = [&](const TileClasses& classes, const Segment& inHead, ValueRange carried) {
    auto run = [&](ValueRange sums) {
      return tiles.sweep(classes.visited, walk.schedule.staggered, sums, [&](Scalar bit, ValueRange soFar) {
        TileClasses ofHead = classes;
        ofHead.segment = inHead;
        prefetchTables(scores, walk.own, ofHead, bit);
        return step({iterator, classes, inHead.corner, bit, walk.schedule.tile}, soFar);
      });
    };
    return walk.aroundSweep ? walk.aroundSweep(inHead, carried, run) : run(carried);
  };
  auto classifyAndSweep = [&](const Segment& segment, ValueRange carried) {
    TileClasses classes = iterator.classify(segment, TileOrder::Ascending);
    const auto [firstHead, endHead] = headsIn(segment);
    classes.visited = choose(firstHead < endHead, classes.visited & walk.share, 0);
    classes.full = choose(iterator.hasAllRows(), classes.full, 0);
    return emit.when(ne(classes.visited, 0), carried, [&] {
      if (walk.beforeSweep)
        walk.beforeSweep(classes);
      return forHeads(!scores.mask.variesByHead(), segment, carried, std::bind_front(sweep, classes));
    });
  };
  return iterator.forEachSegment(
      walk.headCount * walk.own.spread, inits, [&](const Segment& segment, ValueRange carried) {
        return forHeads(scores.mask.variesByHead(), segment, carried, classifyAndSweep);
      });
}

Scalars Backward::recordAt(Scalars row, Scalar exists) const {
  row.emplace_back();
  return llvm::map_to_vector(llvm::seq(termCount()), [&](int term) {
    row.back() = plan.emit.i32(term);
    return terms.read(row, exists);
  });
}

Values Backward::termsOf(Tiles& tiles, const QueryBlock& own, Value rows) const {
  return tiles.mapToMany(rows,
                         [&](ArrayRef<Scalar> x) { return recordAt(own.indicesOf(x[0]), own.exists(x[0])); });
}

/// A wide head leaves little room in registers and shared memory, so each slice scores the tiles again.
int Backward::sliceWidth() const {
  return scores.isWide() ? attn::widestSum / 2 : scores.headSize;
}

Values Backward::forEachSlice(ValueRange inits, function_ref<Values(Scalar, ValueRange)> body) {
  if (!scores.isWide())
    return body(plan.emit.i32(0), inits);
  return plan.emit.loop(0, plan.emit.i32(scores.headSize), sliceWidth(), inits, body);
}

void Backward::forEachSlice(bool withKey, function_ref<void(Scalar)> body) {
  if (!withKey)
    return body(plan.emit.i32(0));
  forEachSlice(ValueRange(), [&](Scalar first, ValueRange) {
    body(first);
    return Values();
  });
}

} // namespace samebits::passes
