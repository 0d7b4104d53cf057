// dK and dV where each query lists its keys. No workgroup can own a key without a search of all lists. So one
// takes a run of a query's list as its rows, walks the heads that share that list, and hands each row's
// sum to KeySums.

#include "ir/wave.h"
#include "passes/tiling/backward.h"
#include "passes/tiling/key_sums.h"
#include "passes/tiling/scattered_sum.h"
#include "passes/tiling/table_check.h"

namespace samebits::passes {
namespace {

/// The tiles of heads in one sweep.
constexpr int sweepTiles = 16;

struct ListSums {
  std::optional<KeySums> key;
  std::optional<KeySums> value;
  int pass = 0;
};

class ListGroup {
public:
  /// `first` has the first of the heads and of the positions.
  ListGroup(Backward& backward, const Schedule& schedule, const ScorePlace& first, Scalar headCount,
            const ListSums& sums)
      : backward(backward), scores(backward.scores), emit(scores.plan.emit), first(first),
        list(*first.keys.list), headCount(headCount), keyHead(first.head / scores.group.i32()), sums(sums),
        tiles(emit, schedule.rows), rows(tiles.rowNumbers(first.key)),
        key(llvm::map_to_vector(scores.keyChunks, std::bind_front(&ListGroup::load, this))),
        value(load(scores.value)) {}

  void build() {
    backward.forEachSlice(sums.key.has_value(), [&](Scalar column) {
      firstColumn = column;
      buildSlice();
    });
  }

private:
  void buildSlice() {
    // The key's gradient is the first of the carried tiles, and the value's the last.
    Values totals;
    if (sums.key)
      totals.push_back(tiles.zeros(backward.sliceWidth()));
    if (sums.value)
      totals.push_back(tiles.zeros(scores.valueSize));
    totals = emit.loop(0, headCount, sweepTiles * columnStep, totals, [&](Scalar done, ValueRange carried) {
      const Scalar steps = minOf(ceilDiv(headCount - done, columnStep), sweepTiles);
      return tiles.sweep(((1 << steps) - 1).i64(), /*staggered=*/false, carried,
                         [&](Scalar bit, ValueRange soFar) { return step(done + bit * columnStep, soFar); });
    });
    if (sums.key)
      scatter(totals.front(), scores.scale.value(), firstColumn, *sums.key);
    if (sums.value)
      scatter(totals.back(), scores.weighting.scaled(emit.f32(1), first), emit.i32(0), *sums.value);
  }

  /// A masked key's row reaches no other row's sum, and its own is not added.
  Scalar takesPart(Scalar position) const {
    return scores.mask.variesByHead() ? list.names(position) : list.keeps(position);
  }

  Value load(const View& view) {
    return tiles.load(view.element, paddedColumns(view), view.shape.back(), [&](Scalar row) {
      return RowPlace{view.addressOf(Sequences::indicesOf(first.keys, keyHead, list.keyAt(first.key + row))),
                      takesPart(first.key + row)};
    });
  }

  void scatter(Value total, Scalar factor, Scalar start, const KeySums& sum) {
    const Scalar hasOwnKeys = scores.keys.isPacked() ? emit.boolean(false) : scores.key.shape[0] > 1;
    const Value terms = tiles.map(total, [&](ArrayRef<Scalar> x) { return x[0] * factor; });
    sum.add(sums.pass, tiles, terms, rows, start, [&](Scalar position) {
      return KeySums::Row{
          {choose(hasOwnKeys, first.keys.batch, 0), keyHead, first.keys.begin + list.keyAt(position)},
          takesPart(position)};
    });
  }

  /// The last head stands in for those past it.
  Scalar headAt(Scalar column) const { return first.head + minOf(column, headCount - 1); }

  ScorePlace placeOf(Scalar position, Scalar column) const {
    ScorePlace place = first.movedTo(attn::Side::Key, position);
    place.head = headAt(column);
    return scores.mask.variesByHead() ? scores.mask.keyLists->listOf(place, first.query) : place;
  }

  Value stage(const View& view, Scalar firstHead, int columns) {
    const Window window{view.address, emit.i32(0), minOf(headCount - firstHead, columnStep),
                        view.shape.back().i32()};
    return tiles.stage(view.element, columnStep, columns, window, [&](Scalar row) {
      return RowPlace{
          view.addressOf(Sequences::indicesOf(first.queries, headAt(firstHead + row), first.query)),
          emit.boolean(true)};
    });
  }

  Values step(Scalar firstHead, ValueRange soFar) {
    const Values queries = llvm::map_to_vector(
        scores.queryChunks, [&](const View& chunk) { return stage(chunk, firstHead, paddedColumns(chunk)); });
    const Value outGradients = stage(backward.outGradient, firstHead, scores.valueSize);
    const Value products = tiles.dotChunks(key, queries);
    const Value weightGradients = sums.key ? tiles.dotRows(value, outGradients) : Value();
    const Value heads = tiles.columnNumbers(columnStep, firstHead);
    const Values terms = tiles.mapToMany(heads, [&](ArrayRef<Scalar> x) {
      return backward.recordAt(Sequences::indicesOf(first.queries, headAt(x[0]), first.query),
                               emit.boolean(true));
    });
    const Value weights = tiles.map(
        {rows, heads, products, terms[attn::ShiftTerm], terms[attn::LogarithmTerm]}, [&](ArrayRef<Scalar> x) {
          const ScorePlace place = placeOf(x[0], x[1]);
          return choose(x[1] < headCount && place.keys.list->keeps(x[0]),
                        scores.softmax.weight(scores.modified(x[2], place) - x[3], x[4]), 0);
        });
    const ValueRange generator = Backward::generatorIn(terms);
    const Value rounded =
        tiles.roundOperand(scores.weighting.drop(tiles, weights, first, rows, generator), scores.element);
    Value gradients;
    if (sums.key) {
      const Value differences = scores.weighting.differences(
          tiles, scores.weighting.drop(tiles, weightGradients, first, rows, generator),
          terms[attn::DeltaTerm], first);
      gradients = tiles.map({rows, heads, products, weights, differences}, [&](ArrayRef<Scalar> x) {
        return backward.scoreGradient(placeOf(x[0], x[1]), x[2], x[3], choose(ne(x[3], 0), x[4], 0));
      });
      gradients = tiles.roundOperand(gradients, scores.element);
    }

    Values next(soFar);
    if (sums.value)
      next.back() = tiles.matmul(rounded, outGradients, soFar.back());
    if (const int width = backward.sliceWidth(); sums.key)
      next.front() =
          tiles.matmul(gradients,
                       scores.isWide() ? stage(scores.query.columns(firstColumn, width), firstHead, width)
                                       : queries.front(),
                       soFar.front());
    return next;
  }

  Backward& backward;
  Scores& scores;
  Emitter& emit;
  ScorePlace first;
  KeyList list;
  Scalar headCount;
  Scalar keyHead;
  const ListSums& sums;
  Tiles tiles;
  Value rows;
  Values key;
  Value value;
  Scalar firstColumn; ///< Of the slice of the key's gradient.
};

} // namespace

void Backward::walkByLists(bool withKey, bool withValue) {
  Emitter& emit = plan.emit;
  const KeyLists& lists = *scores.mask.keyLists;
  const Schedule schedule = keyGradientSchedule(scores);
  const attn::Order order =
      op.getOrder(op.findSum(withKey ? attn::KeySum : attn::ValueSum).getResultNumber());
  ListSums sums;
  SmallVector<RowResult> results;
  auto define = [&](int number) {
    View result = scores.keys.byHead(plan.define(op.findSum(number)));
    results.push_back({result, attn::Side::Key});
    if (scores.keys.isPacked())
      result.shape[0] = emit.i64(1);
    return KeySums(plan, result, order, lists.keysPerEntry());
  };
  if (withKey)
    sums.key = define(attn::KeySum);
  if (withValue)
    sums.value = define(attn::ValueSum);

  const Scalar one = emit.i64(1);
  const Scalar sharers = lists.sharers(scores.group);
  const Scalar runs = ceilDiv(lists.length(), schedule.rows);
  const Scalar listsOfQuery = scores.heads / sharers;
  const Scalar items = scores.queries.blockCount(1, one) * runs * listsOfQuery;
  for (; sums.pass < ScatteredSum::passesFor(order); ++sums.pass)
    plan.forWork(withKey ? "key_gradient" : "value_gradient", items, schedule, [&](Scalar item) {
      const Scalar run = item / listsOfQuery.i32();
      const RowBlock query = scores.queries.locate(run / runs.i32(), 1, one);
      const Scalar head = item % listsOfQuery.i32() * sharers.i32();
      const ScorePlace first = lists.listOf(scores.cornerOf(query.sequence.batch, head), query.first)
                                   .movedTo(attn::Side::Key, run % runs.i32() * schedule.rows);
      emit.when(query.first < query.sequence.length, [&] {
        const Scalar mayKeep =
            scores.mask.variesByHead()
                ? emit.boolean(true)
                : scores.mask.test(first, {{}, {first.key, first.key + (schedule.rows - 1), schedule.rows}})
                      .mayKeep;
        emit.when(ne(emit.emit<wave::UniformOp>(mayKeep.i32()), 0),
                  [&] { ListGroup(*this, schedule, first, sharers.i32(), sums).build(); });
      });
    });
  for (const std::optional<KeySums>& sum : {sums.key, sums.value})
    if (sum)
      sum->finish();
  TableCheck(scores, results).launch();
}

} // namespace samebits::passes
