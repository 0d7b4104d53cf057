// A workgroup owns a block of one key head's keys. It walks the sequences that share them, the heads of
// the group and the queries, each in order. Its tiles of scores are transposed: a row is a key.

#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/backward.h"
#include "passes/tiling/scattered_sum.h"

namespace samebits {
namespace {

struct Sums {
  std::optional<View> key;
  std::optional<View> value;
  std::optional<ScatteredSum> query; ///< By head.
};

class KeyGroup {
public:
  KeyGroup(Backward& backward, const Schedule& schedule, const RowBlock& block, Scalar keyHead,
           const Sums& sums)
      : backward(backward), scores(backward.scores), emit(scores.plan.emit), schedule(schedule), block(block),
        keyHead(keyHead), sums(sums), tiles(emit, schedule.rows), rows(tiles.rowNumbers(block.first)),
        key(load(scores.key, scores.headSize)), value(load(scores.value, scores.valueSize)) {
    if (sums.query)
      transposedKey = loadTransposedKey();
  }

  /// `sharers` sequences, from the block's own on, read these keys.
  void build(Scalar sharers) {
    // The key's gradient is the first of the carried tiles, and the value's the last.
    Values inits;
    if (sums.key)
      inits.push_back(tiles.zeros(scores.headSize));
    if (sums.value)
      inits.push_back(tiles.zeros(scores.valueSize));
    const Scalar group = scores.group.i32();
    const Values totals = emit.loop(0, sharers * group, 1, inits, [&](Scalar reader, ValueRange carried) {
      const Scalar batch = block.sequence.batch + reader / group;
      origin = {scores.queries.at(batch), scores.keys.at(batch), keyHead * group + reader % group};
      return walkQueries(carried);
    });
    if (sums.key)
      store(totals.front(), scores.scale, *sums.key);
    if (sums.value)
      store(totals.back(), 1, *sums.value);
  }

private:
  ScorePlace placeOf(Scalar row, Scalar column) const {
    return {origin.queries, origin.keys, origin.head, column, row};
  }

  RowPlace rowIn(const View& view, Scalar row) const {
    return {view.addressOf(Sequences::indicesOf(block.sequence, keyHead, block.first + row)),
            block.first + row < block.sequence.length};
  }

  Value load(const View& view, int columns) {
    return tiles.load(view.element, columns, view.shape.back(), [&](Scalar row) { return rowIn(view, row); });
  }

  void store(Value sum, double factor, const View& view) {
    const Value scaled =
        tiles.map(sum, [&](ArrayRef<Scalar> x) { return Softmax::scaleResult(x[0], factor); });
    tiles.store(scaled, view.element, view.shape.back(), [&](Scalar row) { return rowIn(view, row); });
  }

  /// A row is a column of the keys.
  Value loadTransposedKey() {
    const Value elements =
        tiles.map({tiles.rowNumbers(emit.i32(0)), tiles.columnNumbers(schedule.rows, block.first)},
                  [&](ArrayRef<Scalar> x) {
                    // Clamped reads need no guard. The weights of keys past the end are zero, and further
                    // rows are not used.
                    Scalars indices =
                        Sequences::indicesOf(block.sequence, keyHead, minOf(x[1], block.sequence.length - 1));
                    indices.push_back(minOf(x[0], scores.key.shape.back().i32() - 1));
                    return scores.key.read(indices);
                  });
    return tiles.roundOperand(elements, scores.element);
  }

  Values walkQueries(ValueRange inits) {
    const Scalar end = block.first + schedule.rows;
    const Span own{block.first, minOf(end, block.sequence.length) - 1, schedule.rows};
    return emit.loop(0, origin.queries.length, schedule.sweepLength(), inits,
                     [&](Scalar start, ValueRange carried) {
                       TileClasses classes = scores.classify(attn::Side::Query, origin, emit.i32(1), own,
                                                             start, schedule.tile, schedule.sweepTiles);
                       classes.full = choose(end <= block.sequence.length, classes.full, 0);
                       return emit.when(ne(classes.visited, 0), carried, [&] {
                         return tiles.sweep(
                             classes.visited, schedule.staggered, carried, [&](Scalar bit, ValueRange soFar) {
                               return step(start + bit * schedule.tile, classes.isPartial(bit), soFar);
                             });
                       });
                     });
  }

  Value stage(const View& view, Scalar first, int columns) {
    return scores.queries.stage(tiles, view, origin.queries, origin.head, first, schedule.tile, columns);
  }

  /// Each term as a tile of one row.
  Values termsOf(Scalar first) {
    const auto numbers = llvm::seq<int>(attn::DeltaTerm + 1);
    if (fitsRowTerms(scores)) {
      const Value records = stage(backward.terms, first, attn::RowTermCount);
      return llvm::map_to_vector(numbers, [&](int term) { return tiles.column(records, term); });
    }
    return tiles.mapToMany(tiles.columnNumbers(schedule.tile, first), [&](ArrayRef<Scalar> x) {
      const Scalars row =
          Sequences::indicesOf(origin.queries, origin.head, minOf(x[0], origin.queries.length - 1));
      return llvm::map_to_vector(
          numbers, [&](int term) { return backward.terms.read({row[0], row[1], row[2], emit.i32(term)}); });
    });
  }

  Values step(Scalar first, Scalar isPartial, ValueRange soFar) {
    const Value queries = stage(scores.query, first, scores.headSize);
    const Value outGradients = stage(backward.outGradient, first, scores.valueSize);
    const Value products = tiles.dotRows(key, queries);
    const Value weightGradients = sums.key ? tiles.dotRows(value, outGradients) : Value();
    const Values terms = termsOf(first);
    const Value weights = backward.weights(tiles, {rows, first, schedule.tile, isPartial, products, terms},
                                           [&](Scalar row, Scalar column) { return placeOf(row, column); });
    const Value rounded = tiles.roundOperand(weights, scores.element);
    Value gradients;
    if (sums.key) {
      const Values inputs{rows,
                          tiles.columnNumbers(schedule.tile, first),
                          products,
                          weights,
                          weightGradients,
                          terms[attn::DeltaTerm]};
      gradients = tiles.roundOperand(tiles.map(inputs,
                                               [&](ArrayRef<Scalar> x) {
                                                 return backward.scoreGradient(placeOf(x[0], x[1]), x[2],
                                                                               x[3], x[4], x[5]);
                                               }),
                                     scores.element);
    }

    Values next(soFar);
    if (sums.value)
      next.back() = tiles.matmul(rounded, outGradients, soFar.back());
    if (sums.key)
      next.front() = tiles.matmul(gradients, queries, soFar.front());
    if (sums.query)
      addToQueries(first, gradients);
    return next;
  }

  void addToQueries(Scalar first, Value gradients) {
    const Value part = tiles.matmul(transposedKey, tiles.share(gradients), tiles.zeros(schedule.tile));
    const Scalar headSize = emit.i32(backward.op.getQuery().getType().getDims().back());
    tiles.forEach({part, tiles.rowNumbers(emit.i32(0)), tiles.columnNumbers(schedule.tile, first)},
                  [&](ArrayRef<Scalar> x) {
                    Scalars indices = Sequences::indicesOf(origin.queries, origin.head, x[2]);
                    indices.push_back(x[1]);
                    if (scores.queries.isPacked())
                      indices.front() = emit.i32(0);
                    sums.query->add(0, indices, x[0], x[1] < headSize && x[2] < origin.queries.length);
                  });
  }

  Backward& backward;
  Scores& scores;
  Emitter& emit;
  Schedule schedule;
  RowBlock block;
  Scalar keyHead;
  const Sums& sums;
  Tiles tiles;
  Value rows;
  Value key;
  Value value;
  Value transposedKey;
  ScorePlace origin;
};

} // namespace

void Backward::walkByKeys(bool withKey, bool withValue, bool withQuery) {
  Emitter& emit = plan.emit;
  Sums sums;
  SmallVector<AlignedRows, 2> results;
  auto define = [&](int sum) {
    return scores.keys.byHead(results.emplace_back(plan, plan.define(op.findSum(sum)), -1).view);
  };
  if (withKey)
    sums.key = define(attn::KeySum);
  if (withValue)
    sums.value = define(attn::ValueSum);
  if (withQuery) {
    View byHead = scores.queries.byHead(plan.define(op.findSum(attn::QuerySum)));
    if (scores.queries.isPacked())
      byHead.shape.front() = emit.i64(1);
    sums.query.emplace(plan, byHead, attn::Order::Unordered);
  }

  const Schedule schedule = keyGradientSchedule(scores, withQuery);
  const Scalar one = emit.i64(1);
  const Sequences owners =
      scores.keys.isPacked() ? scores.keys : Sequences::dense(scores.key.shape[0], scores.keys.capacity());
  const Scalar sharers = choose(eq(owners.count(), 1), scores.queries.count(), 1);
  const Scalar workgroups = owners.blockCount(schedule.rows, one) * scores.keyHeads;
  plan.dispatch(
      withKey ? "key_gradient" : "value_gradient", workgroups, schedule.waves, [&](Scalar workgroup) {
        const RowBlock block = owners.locate(workgroup / scores.keyHeads.i32(), schedule.rows, one);
        emit.when(block.first < block.sequence.length, [&] {
          KeyGroup(*this, schedule, block, workgroup % scores.keyHeads.i32(), sums).build(sharers.i32());
        });
      });
  for (AlignedRows& result : results)
    result.copyOut();
  if (sums.query)
    sums.query->finish(scores.scale);
}

} // namespace samebits
