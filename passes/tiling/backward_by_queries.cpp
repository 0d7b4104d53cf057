#include "passes/tiling/backward_by_queries.h"

namespace samebits::passes {
namespace {

using Sums = QueryWalk::Sums;

class QueryGroup {
public:
  QueryGroup(Backward& backward, const Schedule& schedule, const QueryBlock& own, const Sums& sums)
      : backward(backward), scores(backward.scores), emit(scores.plan.emit), schedule(schedule), own(own),
        sums(sums), tiles(emit, schedule.rows, !scores.mask.origins.exist()), rows(own.numbers(tiles)),
        query(own.load(tiles, scores.queryChunks, mapper())),
        outGradient(own.load(tiles, backward.outGradient, backward.missingTerms ? nullptr : mapper())),
        terms(backward.missingTerms ? gatherTerms(*backward.missingTerms)
                                    : backward.termsOf(tiles, own, rows)) {}

  /// Returns whether the wave's sums came out non-finite.
  Scalar build(const SecondPass& secondPass) {
    if (!sums.query)
      return buildSlice(secondPass);
    return emit.wrap(backward.forEachSlice(emit.boolean(false).value(), [&](Scalar first, ValueRange soFar) {
      firstColumn = first;
      return Values{emit.wrap(soFar[0]) || buildSlice(secondPass)};
    })[0]);
  }

private:
  PlanBuilder* mapper() const { return sums.isSecondPass ? nullptr : &scores.plan; }

  Values gatherTerms(const RowTerms& missing) {
    for (const View& view : {missing.out, backward.outGradient})
      own.prefetch(scores.plan.target, view);
    const Value dot = tiles.dot(outGradient, own.load(tiles, missing.out));
    return tiles.mapToMany({rows, dot}, [&](ArrayRef<Scalar> x) {
      const Scalar exists = own.exists(x[0]);
      return llvm::map_to_vector(missing.gather(own.indicesOf(minOf(x[0], own.end() - 1)), x[1], exists),
                                 [&](Scalar term) { return choose(exists, term, 0); });
    });
  }

  Scalar buildSlice(const SecondPass& secondPass) {
    // The sums along rows come first among the carried tiles, then the query's gradient.
    Values inits(rowSumCount(), tiles.zeros(scores.plan.target.lanesPerRow));
    if (sums.query)
      inits.push_back(tiles.zeros(backward.sliceWidth()));
    auto findNonFiniteKeys = [&](const TileClasses& classes) {
      if (sums.isSecondPass)
        nonFinite.emplace(scores, scores.key, own.keyHead, classes);
    };
    const Values totals = backward.walk(tiles, {schedule, own, emit.i32(1), ~0, findNonFiniteKeys}, inits,
                                        std::bind_front(&QueryGroup::step, this));

    if (!sums.byRow.empty())
      writeRowSums(ArrayRef(totals).take_front(rowSumCount()));
    if (sums.query) {
      const Value scaled = tiles.map(totals.back(), [&](ArrayRef<Scalar> x) {
        return Softmax::scaleResult(x[0], scores.scale.value());
      });
      own.store(tiles, scaled, *sums.query, firstColumn);
    }
    return totals.empty() ? emit.boolean(false) : secondPass.findsNonFinite(tiles, totals);
  }

  /// Each result's sum and its slope against delta, and last the sum of weights times their gradients.
  size_t rowSumCount() const { return sums.byRow.empty() ? 0 : 2 * sums.byRow.size() + 1; }

  /// Delta comes from the rounded output. Its error is the same in all terms of a row, so it would add up
  /// where they should cancel. The walk has found the unrounded dot product, so it can be taken out.
  void writeRowSums(ValueRange totals) {
    Values inputs{rows, terms[attn::DotTerm]};
    for (const Value total : totals)
      inputs.push_back(tiles.reduceAcrossLanes(tile::Reduction::Sum, total));
    tiles.forEach(inputs, [&](ArrayRef<Scalar> x) {
      const Scalar error = x.back() - x[1];
      const ArrayRef<Scalar> found = x.drop_front(2);
      emit.when(own.exists(x[0]), [&] {
        for (auto [i, view] : llvm::enumerate(llvm::make_second_range(sums.byRow)))
          view.write(own.indicesOf(x[0]), found[2 * i] - error * found[2 * i + 1]);
      });
    });
  }

  Values step(const Backward::Visit& visit, ValueRange soFar) {
    own.corner = visit.corner;
    const Scalar first = visit.first();
    const NonFiniteKeys::InTile apart = nonFinite ? nonFinite->inTile(visit.bit) : NonFiniteKeys::InTile();
    auto isApart = [&](Scalar row) { return apart.has(row); };
    const auto omitted = nonFinite ? function_ref<Scalar(Scalar)>(isApart) : nullptr;
    auto stage = [&](const View& view, int columns, function_ref<Scalar(Scalar)> omits, PlanBuilder* mapper) {
      return scores.keys.stage(tiles, scores.element, view, own.corner.keys, own.keyHead, first,
                               schedule.tile, columns, omits, mapper);
    };
    auto slice = [&] {
      return stage(scores.key.columns(firstColumn, backward.sliceWidth()), backward.sliceWidth(), omitted,
                   nullptr);
    };
    const Values keys = llvm::map_to_vector(scores.keyChunks, [&](const View& chunk) {
      return stage(chunk, paddedColumns(chunk), omitted, &scores.plan);
    });
    Value products = tiles.dotChunks(query, keys);
    Value weightGradients =
        tiles.dotRows(outGradient, stage(scores.value, scores.valueSize, nullptr, &scores.plan));
    if (nonFinite) // A row that keeps such a key has no finite gradient.
      products = tiles.map({products, tiles.columnNumbers(schedule.tile, emit.i32(0))},
                           [&](ArrayRef<Scalar> x) { return choose(apart.has(x[1]), NAN, x[0]); });
    const Value weights =
        backward.weights(tiles, {visit, rows, products, terms, sums.isSecondPass ? nullptr : &own},
                         [&](Scalar row, Scalar column) { return own.placeOf(row, column); });
    weightGradients =
        scores.weighting.drop(tiles, weightGradients, own.corner, tiles.columnNumbers(schedule.tile, first),
                              Backward::generatorIn(terms));
    if (nonFinite)
      weightGradients = tiles.map({weights, weightGradients},
                                  [](ArrayRef<Scalar> x) { return choose(ne(x[0], 0), x[1], 0); });

    Value differences =
        scores.weighting.differences(tiles, weightGradients, terms[attn::DeltaTerm], own.corner);
    if (sums.round) // The second pass mends dQ alone, so what is stored must be clean at once.
      differences = backward.withoutMasked(tiles, visit, weights, differences);
    const Values inputs{
        rows, tiles.columnNumbers(schedule.tile, first), products, weights, weightGradients, differences};
    const Values gradients = tiles.mapToMany(inputs, [&](ArrayRef<Scalar> x) {
      Scalars results(rowSumCount(), emit.f32(0));
      auto addToRow = [&](int sum, Scalar term, Scalar guard, bool isSlope) {
        if (const auto byRow = sums.byRow.find(sum); byRow != sums.byRow.end())
          results[2 * std::distance(sums.byRow.begin(), byRow) + isSlope] = choose(guard, term, 0);
      };
      auto onTerm = [&](int sum, Scalar term, Scalar guard, ArrayRef<Scalar> indices) {
        addToRow(sum, term, guard, false);
        if (sums.scattered.contains(sum))
          sums.scattered.at(sum).add(sums.pass, indices, term, guard);
      };
      const ScorePlace place = own.placeOf(x[0], x[1]);
      if (!results.empty()) {
        backward.scoreGradient(
            place, x[2], x[3], emit.f32(1),
            [&](int sum, Scalar term, Scalar guard, ArrayRef<Scalar>) { addToRow(sum, term, guard, true); });
        results.back() = x[3] * scores.weighting.scaled(x[4], own.corner);
      }
      const Scalar gradient = backward.scoreGradient(place, x[2], x[3], x[5], onTerm);
      results.push_back(gradient);
      return results;
    });

    Values next;
    for (size_t i = 0; i < rowSumCount(); ++i)
      next.push_back(tiles.reduceWithinLanes(tile::Reduction::Sum, gradients[i],
                                             scores.plan.target.lanesPerRow, soFar[i]));
    if (!sums.query)
      return next;
    const Value rounded = tiles.roundOperand(gradients.back(), scores.element);
    if (sums.round)
      sums.round->store(tiles, own, rounded, first, eq(firstColumn, 0));
    next.push_back(tiles.matmul(rounded, scores.isWide() ? slice() : keys.front(), soFar.back()));
    return next;
  }

  Backward& backward;
  Scores& scores;
  Emitter& emit;
  Schedule schedule;
  QueryBlock own;
  const Sums& sums;
  Tiles tiles;
  Value rows;
  Values query;
  Value outGradient;
  Values terms;
  Scalar firstColumn; ///< Of the slice.
  std::optional<NonFiniteKeys> nonFinite;
};

} // namespace

QueryWalk::QueryWalk(Backward& backward, bool withQuery, ArrayRef<int> captured,
                     const StoredGradients* stored)
    : backward(backward), scores(backward.scores), plan(scores.plan), schedule(queryGradientSchedule(scores)),
      spread(stored ? plan.emit.i64(1) : scores.spread()), notesTaken(plan.emit.i64(0)) {
  attn::AttentionGradOp op = backward.op;
  if (stored)
    schedule.judgeSquares();
  if (withQuery) {
    queryGradient.emplace(plan, plan.define(op.findSum(attn::QuerySum)), -1);
    sums.query = scores.queries.byHead(queryGradient->view);
  }
  for (const int sum : captured) {
    const mlir::OpResult result = op.findSum(sum);
    const attn::Order order = op.getOrder(result.getResultNumber());
    if (op.scatters(sum)) {
      sums.scattered.try_emplace(sum, plan, plan.define(result), order);
      passes = std::max(passes, ScatteredSum::passesFor(order));
    } else {
      sums.byRow[sum] = scores.queries.rowsByHead(plan.define(result));
    }
  }
  Scalar notes = stored ? plan.emit.i64(0) : notesFor(HeadRange::all(scores));
  for (const StoredGradients::Round& round :
       stored ? ArrayRef(stored->rounds) : ArrayRef<StoredGradients::Round>())
    notes = notes + notesFor(round.heads);
  secondPass.emplace(scores, ownsRows() ? notes : plan.emit.i64(0), schedule.waves);
}

Scalar QueryWalk::notesFor(const HeadRange& heads) const {
  return SecondPass::notesFor(plan.target, schedule,
                              QueryBlocks(scores, schedule.rows, spread, heads).count());
}

void QueryWalk::launch(const HeadRange& heads, const Sums& added) {
  const QueryBlocks blocks(scores, schedule.rows, spread, heads);
  const Scalar firstNote = added.round ? plan.argument(notesTaken) : notesTaken;
  notesTaken = notesTaken + notesFor(heads);
  plan.forWork(
      added.query ? "query_gradient" : "captured_gradient", blocks.count(), schedule, [&](Scalar item) {
        const QueryBlock own = blocks.at(item);
        const Values isNonFinite = plan.emit.when(own.hasRows(), plan.emit.boolean(false).value(), [&] {
          return Values{QueryGroup(backward, schedule, own, added).build(*secondPass)};
        });
        if (added.pass == 0)
          secondPass->note(firstNote, item, schedule, plan.emit.wrap(isNonFinite[0]));
      });
}

void QueryWalk::launch() {
  launch(HeadRange::all(scores), sums);
}

void QueryWalk::launch(const StoredGradients::Round& round) {
  Sums storing = sums;
  storing.round = &round;
  launch(round.heads, storing);
}

void QueryWalk::finish() {
  backward.missingTerms.reset();
  for (int pass = 1; pass < passes; ++pass)
    launch(HeadRange::all(scores), {.scattered = sums.scattered, .pass = pass});
  SmallVector<RowResult> results;
  if (sums.query)
    results.push_back({*sums.query});
  for (const View& view : llvm::make_second_range(sums.byRow))
    results.push_back({view});
  const Schedule careful = secondPassSchedule(plan.target, schedule);
  const Sums byRows{.query = sums.query, .byRow = sums.byRow, .isSecondPass = true};
  if (ownsRows())
    secondPass->launch("second_gradient_pass", results, careful, [&](const QueryBlock& own) {
      QueryGroup(backward, careful, own, byRows).build(*secondPass);
    });
  for (const auto& [sum, scattered] : sums.scattered)
    scattered.finish();
  if (queryGradient)
    queryGradient->copyOut();
}

} // namespace samebits::passes
