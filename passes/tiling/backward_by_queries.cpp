// A workgroup owns a block of queries and walks the keys in order.

#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/backward.h"
#include "passes/tiling/query_block.h"
#include "passes/tiling/scattered_sum.h"

#include <map>

namespace samebits {
namespace {

/// What one kernel of the walk adds to.
struct Sums {
  std::optional<View> query;
  std::map<int, View> byRow;
  std::map<int, ScatteredSum> scattered;
  int pass = 0; ///< Of the scattered sums.
};

class QueryGroup {
public:
  QueryGroup(Backward& backward, const Schedule& schedule, const QueryBlock& own, const Sums& sums)
      : backward(backward), scores(backward.scores), emit(scores.plan.emit), schedule(schedule), own(own),
        sums(sums), tiles(emit, schedule.rows), rows(own.numbers(tiles)),
        query(own.load(tiles, scores.query)), outGradient(own.load(tiles, backward.outGradient)) {
    terms = tiles.mapToMany(rows, [&](ArrayRef<Scalar> x) {
      return llvm::map_to_vector(llvm::seq<int>(attn::RowTermCount), [&](int term) {
        Scalars indices = own.indicesOf(x[0]);
        indices.push_back(emit.i32(term));
        return backward.terms.read(indices, own.exists(x[0]));
      });
    });
  }

  void build() {
    // The sums along rows come first among the carried tiles, then the query's gradient.
    Values inits(rowSumCount(), tiles.zeros(scores.plan.target.lanesPerRow));
    if (sums.query)
      inits.push_back(tiles.zeros(scores.headSize));
    const Values totals =
        backward.walk(tiles, schedule, own, emit.i32(1), ~0, inits, std::bind_front(&QueryGroup::step, this));

    if (!sums.byRow.empty())
      writeRowSums(ArrayRef(totals).take_front(rowSumCount()));
    if (sums.query) {
      const Value scaled = tiles.map(
          totals.back(), [&](ArrayRef<Scalar> x) { return Softmax::scaleResult(x[0], scores.scale); });
      own.store(tiles, scaled, *sums.query);
    }
  }

private:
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

  Values step(Scalar /*head*/, Scalar first, Scalar isPartial, ValueRange soFar) {
    auto stage = [&](const View& view, int columns) {
      return scores.keys.stage(tiles, view, own.origin.keys, own.keyHead, first, schedule.tile, columns);
    };
    const Value keys = stage(scores.key, scores.headSize);
    const Value products = tiles.dotRows(query, keys);
    const Value weightGradients = tiles.dotRows(outGradient, stage(scores.value, scores.valueSize));
    const Value weights =
        backward.weights(tiles, {rows, first, schedule.tile, isPartial, products, terms},
                         [&](Scalar row, Scalar column) { return own.placeOf(row, column); });

    const Values inputs{rows,
                        tiles.columnNumbers(schedule.tile, first),
                        products,
                        weights,
                        weightGradients,
                        terms[attn::DeltaTerm]};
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
            place, x[2], x[3], emit.f32(1), emit.f32(0),
            [&](int sum, Scalar term, Scalar guard, ArrayRef<Scalar>) { addToRow(sum, term, guard, true); });
        results.back() = x[3] * x[4];
      }
      const Scalar gradient = backward.scoreGradient(place, x[2], x[3], x[4], x[5], onTerm);
      results.push_back(gradient);
      return results;
    });

    Values next;
    for (size_t i = 0; i < rowSumCount(); ++i)
      next.push_back(tiles.reduceWithinLanes(tile::Reduction::Sum, gradients[i],
                                             scores.plan.target.lanesPerRow, soFar[i]));
    if (sums.query)
      next.push_back(tiles.matmul(tiles.roundOperand(gradients.back(), scores.element), keys, soFar.back()));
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
  Value query;
  Value outGradient;
  Values terms;
};

} // namespace

void Backward::walkByQueries(bool withQuery) {
  Sums sums;
  std::optional<AlignedRows> queryGradient;
  if (withQuery) {
    queryGradient.emplace(plan, plan.define(op.findSum(attn::QuerySum)), -1);
    sums.query = scores.queries.byHead(queryGradient->view);
  }
  int passes = 1;
  for (auto [sum, result] : llvm::zip_equal(op.getSums(), op->getResults())) {
    if (sum < attn::FirstCaptured)
      continue;
    const attn::Order order = op.getOrder(result.getResultNumber());
    if (op.scatters(sum)) {
      sums.scattered.try_emplace(sum, plan, plan.define(result), order);
      passes = std::max(passes, ScatteredSum::passesFor(order));
    } else {
      sums.byRow[sum] = scores.queries.rowsByHead(plan.define(result));
    }
  }

  const Schedule schedule = queryGradientSchedule(scores);
  const QueryBlocks blocks(scores, schedule.rows, scores.spread());
  for (; sums.pass < passes; ++sums.pass) {
    plan.dispatch(sums.query ? "query_gradient" : "captured_gradient", blocks.count(), schedule.waves,
                  [&](Scalar workgroup) {
                    blocks.take(workgroup, [&](const QueryBlock& own) {
                      QueryGroup(*this, schedule, own, sums).build();
                    });
                  });
    sums.query.reset();
    sums.byRow.clear();
  }
  for (const auto& [sum, scattered] : sums.scattered)
    scattered.finish();
  if (queryGradient)
    queryGradient->copyOut();
}

} // namespace samebits
