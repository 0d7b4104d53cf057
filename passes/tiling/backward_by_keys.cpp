// A workgroup owns a block of one key head's keys. It walks the sequences that share them, their sweeps,
// the heads of the group and the queries, each in order. Its tiles of scores are transposed: a row is a key.

#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/backward.h"
#include "passes/tiling/key_blocks.h"
#include "passes/tiling/scattered_sum.h"
#include "passes/tiling/table_check.h"

namespace samebits::passes {
namespace {

/// With few keys, most of a GPU would stay idle. Unordered sums then deal each block's query tiles to this
/// many workgroups in turn, which add their parts with float atomics.
constexpr int parts = 4;
constexpr int64_t everyFourthTile = 0x1111111111111111;
constexpr int fewWorkgroups = 128;

/// One gradient, with its axes by head.
struct Sum {
  View whole;
  std::optional<ScatteredSum> inParts;
};

struct Sums {
  std::optional<Sum> key;
  std::optional<Sum> value;
  Scalar partCount; ///< 1 or `parts`.
};

class KeyGroup {
public:
  KeyGroup(Backward& backward, const Schedule& schedule, const RowBlock& block, Scalar keyHead,
           const Sums& sums)
      : backward(backward), scores(backward.scores), emit(scores.plan.emit), schedule(schedule), block(block),
        keyHead(keyHead), sums(sums), tiles(emit, schedule.rows, !scores.mask.origins.exist()),
        rows(tiles.rowNumbers(block.first)),
        key(llvm::map_to_vector(scores.keyChunks, std::bind_front(&KeyGroup::load, this))),
        value(load(scores.value)) {}

  /// `sharers` sequences, from the block's own on, read these keys.
  void build(const KeyBlocks& blocks, Scalar sharers, Scalar part) {
    if (!sums.key)
      return buildSlice(blocks, sharers, part);
    backward.forEachSlice({}, [&](Scalar first, ValueRange) {
      firstColumn = first;
      buildSlice(blocks, sharers, part);
      return Values();
    });
  }

private:
  void buildSlice(const KeyBlocks& blocks, Scalar sharers, Scalar part) {
    // The key's gradient is the first of the carried tiles, and the value's the last.
    Values inits;
    if (sums.key)
      inits.push_back(tiles.zeros(backward.sliceWidth()));
    if (sums.value)
      inits.push_back(tiles.zeros(scores.valueSize));
    const Scalar group = scores.group.i32();
    const Scalar share = choose(eq(sums.partCount, 1), ~0, emit.i64(everyFourthTile) << part);
    const Values totals = emit.loop(0, sharers, 1, inits, [&](Scalar sharer, ValueRange carried) {
      const OwnRows own = blocks.rowsOf(block, block.sequence.batch + sharer, keyHead * group);
      return backward.walk(tiles, {schedule, own, group, share}, carried,
                           std::bind_front(&KeyGroup::step, this));
    });
    if (sums.key)
      store(totals.front(), scores.scale.value(), {sliceOf(sums.key->whole), sums.key->inParts});
    if (sums.value)
      store(totals.back(),
            scores.weighting.scaled(emit.f32(1), {block.sequence, block.sequence, keyHead * group}),
            *sums.value);
  }

  View sliceOf(const View& view) const { return view.columns(firstColumn, backward.sliceWidth()); }

  ScorePlace placeOf(Scalar row, Scalar column) const {
    return {corner.queries, corner.keys, corner.head, column, row, corner.columns};
  }

  RowPlace rowIn(const View& view, Scalar row) const {
    return {view.addressOf(Sequences::indicesOf(block.sequence, keyHead, block.first + row)),
            block.first + row < block.sequence.length};
  }

  Value load(const View& view) {
    return tiles.load(view.element, paddedColumns(view), view.shape.back(),
                      [&](Scalar row) { return rowIn(view, row); });
  }

  void store(Value total, Scalar factor, const Sum& sum) {
    const View& view = sum.whole;
    const Value scaled =
        tiles.map(total, [&](ArrayRef<Scalar> x) { return Softmax::scaleResult(x[0], factor); });
    emit.when(eq(sums.partCount, 1), [&] {
      tiles.store(scaled, view.element, view.shape.back(), [&](Scalar row) { return rowIn(view, row); });
    });
    if (sum.inParts)
      emit.when(sums.partCount > 1, [&] { addPart(scaled, *sum.inParts, view.shape.back().i32()); });
  }

  void addPart(Value part, const ScatteredSum& sum, Scalar columns) {
    const Value numbers = tiles.columnNumbers(tile::typeOf(part).getColumns(), emit.i32(0));
    const Scalar batch = scores.keys.isPacked() ? emit.i32(0) : block.sequence.batch;
    tiles.forEach({part, rows, numbers}, [&](ArrayRef<Scalar> x) {
      sum.add(0, {batch, keyHead, block.sequence.begin + x[1], x[2]}, x[0],
              x[1] < block.sequence.length && x[2] < columns);
    });
  }

  /// With tensor maps this kernel measures 3% slower.
  Value stage(const View& view, Scalar first, int columns) {
    return scores.queries.stage(tiles, view.element, view, corner.queries, corner.head, first, schedule.tile,
                                columns);
  }

  /// Each term as a tile of one row.
  Values termsOf(Scalar first) {
    const auto count = static_cast<int>(*backward.terms.shape.back().constant());
    const auto numbers = llvm::seq(count);
    if (fitsRowTerms(scores)) {
      const Value records = stage(backward.terms, first, count);
      return llvm::map_to_vector(numbers, [&](int term) { return tiles.column(records, term); });
    }
    return tiles.mapToMany(tiles.columnNumbers(schedule.tile, first), [&](ArrayRef<Scalar> x) {
      const Scalars row =
          Sequences::indicesOf(corner.queries, corner.head, minOf(x[0], corner.queries.length - 1));
      return llvm::map_to_vector(
          numbers, [&](int term) { return backward.terms.read({row[0], row[1], row[2], emit.i32(term)}); });
    });
  }

  /// A masked position's may be NaN, from its value or from its query's delta, and a weight of zero would
  /// keep that.
  Value differencesOf(const Backward::Visit& visit, Value weights, Value weightGradients, Value deltas) {
    const Value differences =
        tiles.map({weightGradients, deltas}, [](ArrayRef<Scalar> x) { return x[0] - x[1]; });
    if (!scores.mask.exists() || scores.plan.target.zeroAbsorbsNan)
      return differences;
    return emit.when(visit.isCut(), differences, [&] {
      return Values{
          tiles.map({weights, differences}, [](ArrayRef<Scalar> x) { return choose(ne(x[0], 0), x[1], 0); })};
    })[0];
  }

  Values step(const Backward::Visit& visit, ValueRange soFar) {
    corner = visit.corner;
    const Scalar first = visit.first();
    const Values queries = llvm::map_to_vector(
        scores.queryChunks, [&](const View& chunk) { return stage(chunk, first, paddedColumns(chunk)); });
    const Value outGradients = stage(backward.outGradient, first, scores.valueSize);
    const Value products = tiles.dotChunks(key, queries);
    const Value weightGradients = sums.key ? tiles.dotRows(value, outGradients) : Value();
    const Values terms = termsOf(first);
    const Value weights = backward.weights(tiles, {visit, rows, products, terms},
                                           [&](Scalar row, Scalar column) { return placeOf(row, column); });
    const ValueRange generator = Backward::generatorIn(terms);
    const Value rounded =
        tiles.roundOperand(scores.weighting.drop(tiles, weights, rows, generator), scores.element);
    Value gradients;
    if (sums.key) {
      const Values inputs{
          rows, tiles.columnNumbers(schedule.tile, first), products, weights,
          differencesOf(visit, weights,
                        scores.weighting.backpropagate(tiles, weightGradients, corner, rows, generator),
                        terms[attn::DeltaTerm])};
      gradients =
          tiles.roundOperand(tiles.map(inputs,
                                       [&](ArrayRef<Scalar> x) {
                                         return backward.scoreGradient(placeOf(x[0], x[1]), x[2], x[3], x[4]);
                                       }),
                             scores.element);
    }

    Values next(soFar);
    if (sums.value)
      next.back() = tiles.matmul(rounded, outGradients, soFar.back());
    if (sums.key)
      next.front() = tiles.matmul(gradients,
                                  scores.isWide() ? stage(sliceOf(scores.query), first, backward.sliceWidth())
                                                  : queries.front(),
                                  soFar.front());

    return next;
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
  Values key;
  Value value;

  ScorePlace corner;
  Scalar firstColumn; ///< Of the slice of the key's gradient.
};

} // namespace

void Backward::walkByKeys(bool withKey, bool withValue) {
  Emitter& emit = plan.emit;
  const Schedule schedule = keyGradientSchedule(scores);
  const Scalar one = emit.i64(1);
  const Sequences owners =
      scores.keys.isPacked() ? scores.keys : Sequences::dense(scores.key.shape[0], scores.keys.capacity());
  const Scalar sharers = choose(eq(owners.count(), 1), scores.queries.count(), 1);
  const KeyBlocks keyBlocks(scores, schedule, owners);
  const Scalar blocks = keyBlocks.count() * scores.keyHeads;
  const bool maySplit = !scores.isWide() &&
                        op.getOrder(op.findSum(withKey ? attn::KeySum : attn::ValueSum).getResultNumber()) ==
                            attn::Order::Unordered;

  Sums sums{.partCount = maySplit ? choose(blocks <= fewWorkgroups, emit.i64(parts), 1) : one};
  SmallVector<AlignedRows, 2> results;
  auto define = [&](int number) {
    Sum sum{scores.keys.byHead(results.emplace_back(plan, plan.define(op.findSum(number)), -1).view)};
    if (maySplit) {
      View split = sum.whole;
      split.shape.front() = choose(sums.partCount > 1, scores.keys.isPacked() ? one : split.shape.front(), 0);
      sum.inParts.emplace(plan, split, attn::Order::Unordered);
    }
    return sum;
  };
  if (withKey)
    sums.key = define(attn::KeySum);
  if (withValue)
    sums.value = define(attn::ValueSum);

  plan.forWork(withKey ? "key_gradient" : "value_gradient", blocks * sums.partCount, schedule,
               [&](Scalar item) {
                 const Scalar number = item / sums.partCount.i32();
                 const RowBlock block = keyBlocks.at(number / scores.keyHeads.i32());
                 emit.when(block.first < block.sequence.length, [&] {
                   KeyGroup(*this, schedule, block, number % scores.keyHeads.i32(), sums)
                       .build(keyBlocks, sharers.i32(), item % sums.partCount.i32());
                 });
               });
  for (const std::optional<Sum>& sum : {sums.key, sums.value})
    if (sum && sum->inParts)
      sum->inParts->finish();
  SmallVector<RowResult> rowResults;
  for (const std::optional<Sum>& sum : {sums.key, sums.value})
    if (sum)
      rowResults.push_back({sum->whole, attn::Side::Key});
  TableCheck(scores, rowResults).launch();
  for (AlignedRows& result : results)
    result.copyOut();
}

} // namespace samebits::passes
