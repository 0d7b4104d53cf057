// A workgroup owns a block of one key head's keys. It walks the sequences that share them, their sweeps,
// the heads of the group and the queries, each in order. Its tiles of scores are transposed: a row is a key.

#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/backward.h"
#include "passes/tiling/key_blocks.h"
#include "passes/tiling/query_parts.h"
#include "passes/tiling/scattered_sum.h"
#include "passes/tiling/table_check.h"
#include "passes/tiling/tensor_map.h"

namespace samebits::passes {
namespace {

/// With few keys, most of a GPU would stay idle. Unordered sums then deal each block's query tiles to this
/// many workgroups in turn, which add what they find with float atomics.
constexpr int atomicShares = 4;
constexpr int64_t everyFourthTile = 0x1111111111111111;
constexpr int fewWorkgroups = 128;

/// One gradient, with its axes by head.
struct Sum {
  View whole;
  std::optional<ScatteredSum> atomic;
};

/// The key's gradient is the first of a walk's tiles, and the value's the last.
struct Sums {
  HeadOrder order;
  std::optional<Sum> key;
  std::optional<Sum> value;
  SmallVector<int, 2> widths;
  Scalar shares;                   ///< The workgroups for each block.
  std::optional<QueryParts> parts; ///< Unless the sums are unordered, or always one part.
};

bool hasDerivative(Region& scoreGrad) {
  return !scoreGrad.empty() &&
         !scoreGrad.front().getTerminator()->getOperand(0).getDefiningOp<attn::VariableOp>();
}

/// The rows of one workgroup.
class OwnKeys {
public:
  OwnKeys(Backward& backward, const Schedule& schedule, const KeyBlocks& blocks, Scalar item,
          const Sums& sums)
      : backward(backward), scores(backward.scores), emit(scores.plan.emit), item(item),
        inOrder(sums.order.at(item % (blocks.count() * scores.keyHeads).i32())),
        block(blocks.at(inOrder.item)), keyHead(inOrder.keyHead), sums(sums),
        tiles(emit, schedule.rows, !scores.mask.origins.exist()) {}

  /// Runs `body` if the block has keys.
  void forEachSlice(function_ref<void()> prepare, function_ref<void(const QueryParts::Place&)> body) {
    emit.when(block.first < block.sequence.length, [&] {
      if (prepare)
        prepare();
      if (!sums.key)
        return body({tiles, item, emit.i32(0)});
      backward.forEachSlice({}, [&](Scalar first, ValueRange) {
        firstColumn = first;
        body({tiles, item, first / backward.sliceWidth()});
        return Values();
      });
    });
  }

  void store(size_t sum, Value total) {
    if (sums.key && sum == 0)
      store(total, scores.scale.value(), {sliceOf(sums.key->whole), sums.key->atomic});
    else
      store(total,
            scores.weighting.scaled(emit.f32(1),
                                    {block.sequence, block.sequence, keyHead * scores.group.i32()}),
            *sums.value);
  }

protected:
  View sliceOf(const View& view) const { return view.columns(firstColumn, backward.sliceWidth()); }

  RowPlace rowIn(const View& view, Scalar row) const {
    return {view.addressOf(Sequences::indicesOf(block.sequence, keyHead, block.first + row)),
            block.first + row < block.sequence.length};
  }

  Backward& backward;
  Scores& scores;
  Emitter& emit;
  Scalar item;
  HeadOrder::Place inOrder;
  RowBlock block;
  Scalar keyHead;
  const Sums& sums;
  Tiles tiles;
  Scalar firstColumn; ///< Of the slice of the key's gradient.

private:
  void store(Value total, Scalar factor, const Sum& sum) {
    const View& view = sum.whole;
    const Value scaled =
        tiles.map(total, [&](ArrayRef<Scalar> x) { return Softmax::scaleResult(x[0], factor); });
    emit.when(sum.atomic ? eq(sums.shares, 1) : emit.boolean(true), [&] {
      tiles.store(scaled, view.element, view.shape.back(), [&](Scalar row) { return rowIn(view, row); });
    });
    if (sum.atomic)
      emit.when(sums.shares > 1, [&] { add(scaled, *sum.atomic, view.shape.back().i32()); });
  }

  void add(Value share, const ScatteredSum& sum, Scalar columns) {
    const Value numbers = tiles.columnNumbers(tile::typeOf(share).getColumns(), emit.i32(0));
    const Scalar batch = scores.keys.isPacked() ? emit.i32(0) : block.sequence.batch;
    tiles.forEach({share, tiles.rowNumbers(block.first), numbers}, [&](ArrayRef<Scalar> x) {
      sum.add(0, {batch, keyHead, block.sequence.begin + x[1], x[2]}, x[0],
              x[1] < block.sequence.length && x[2] < columns);
    });
  }
};

class KeyGroup : OwnKeys {
public:
  KeyGroup(Backward& backward, const Schedule& schedule, const KeyBlocks& blocks, Scalar item,
           const Sums& sums)
      : OwnKeys(backward, schedule, blocks, item, sums), schedule(schedule), blocks(blocks) {}

  /// `sharers` sequences, from the block's own on, read these keys.
  void build(Scalar sharers, Scalar share) {
    auto loadOperands = [&] {
      rows = tiles.rowNumbers(block.first);
      key = llvm::map_to_vector(scores.keyChunks, std::bind_front(&KeyGroup::load, this));
      value = load(scores.value);
    };
    forEachSlice(loadOperands, [&](const QueryParts::Place& place) { buildSlice(place, sharers, share); });
  }

private:
  void buildSlice(const QueryParts::Place& place, Scalar sharers, Scalar share) {
    const Scalar group = scores.group.i32();
    auto forSharers = [&](ValueRange inits, function_ref<void(Backward::Walk&)> adjust) {
      return emit.loop(0, sharers, 1, inits, [&](Scalar sharer, ValueRange carried) {
        const OwnRows own = blocks.rowsOf(block, block.sequence.batch + sharer, keyHead * group);
        Backward::Walk walk{schedule, own, group, ~0};
        adjust(walk);
        return backward.walk(tiles, walk, carried, std::bind_front(&KeyGroup::step, this));
      });
    };
    const Values zeros = llvm::map_to_vector(sums.widths, [&](int width) { return tiles.zeros(width); });
    if (!sums.parts) {
      const Values totals = forSharers(zeros, [&](Backward::Walk& walk) {
        walk.share = choose(eq(sums.shares, 1), ~0, emit.i64(everyFourthTile) << share);
      });
      for (auto [sum, total] : llvm::enumerate(totals))
        store(sum, total);
      return;
    }
    const auto headsIn = std::bind_front(&QueryParts::membersOf, &*sums.parts, share);
    const auto aroundSweep = std::bind_front(&QueryParts::visit, &*sums.parts, place);
    const Values carried = forSharers(sums.parts->start(zeros), [&](Backward::Walk& walk) {
      walk.headsIn = headsIn;
      walk.aroundSweep = aroundSweep;
    });
    sums.parts->finish(place, share, carried, [&](size_t sum, Value total) { store(sum, total); });
  }

  ScorePlace placeOf(Scalar row, Scalar column) const {
    return {corner.queries, corner.keys, corner.head, column, row, corner.columns};
  }

  Value load(const View& view) {
    Scalars indices = Sequences::indicesOf(block.sequence, keyHead, block.first);
    indices.push_back(emit.i32(0));
    return tiles.load(
        view.element, paddedColumns(view), view.shape.back(), [&](Scalar row) { return rowIn(view, row); },
        mapTile(scores.plan, view, indices, schedule.rows,
                block.first + schedule.rows <= block.sequence.length));
  }

  Value stage(const View& view, Scalar first, int columns, PlanBuilder* mapper = nullptr) {
    return scores.queries.stage(tiles, view.element, view, corner.queries, corner.head, first, schedule.tile,
                                columns, nullptr, mapper);
  }

  /// Each term as a tile of one row, from the staged `records` if there are any.
  Values termsOf(Value records, Scalar first) {
    if (records)
      return llvm::map_to_vector(llvm::seq(backward.termCount()),
                                 [&](int term) { return tiles.column(records, term); });
    return tiles.mapToMany(tiles.columnNumbers(schedule.tile, first), [&](ArrayRef<Scalar> x) {
      return backward.recordAt(
          Sequences::indicesOf(corner.queries, corner.head, minOf(x[0], corner.queries.length - 1)),
          emit.boolean(true));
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

  /// The operands of the trailing products: the weights, and then the gradients of the scores if they count.
  Values operandsOf(const Backward::Step& step, Value weightGradients) {
    const ValueRange generator = Backward::generatorIn(step.terms);
    const Value weights =
        backward.weights(tiles, step, [&](Scalar row, Scalar column) { return placeOf(row, column); });
    const Value rounded =
        tiles.roundOperand(scores.weighting.drop(tiles, weights, rows, generator), scores.element);
    if (!sums.key)
      return {rounded};
    const Values inputs{
        rows, tiles.columnNumbers(schedule.tile, step.visit.first()), step.products, weights,
        differencesOf(step.visit, weights,
                      scores.weighting.backpropagate(tiles, weightGradients, corner, rows, generator),
                      step.terms[attn::DeltaTerm])};
    const Value gradients = tiles.map(inputs, [&](ArrayRef<Scalar> x) {
      return backward.scoreGradient(placeOf(x[0], x[1]), x[2], x[3], x[4]);
    });
    return {rounded, tiles.roundOperand(gradients, scores.element)};
  }

  Values step(const Backward::Visit& visit, ValueRange soFar) {
    corner = visit.corner;
    const Scalar first = visit.first();
    const Values queries = llvm::map_to_vector(scores.queryChunks, [&](const View& chunk) {
      return stage(chunk, first, paddedColumns(chunk), &scores.plan);
    });
    const Value outGradients = stage(backward.outGradient, first, scores.valueSize, &scores.plan);
    const Value products = tiles.dotChunks(key, queries);
    const Value weightGradients = sums.key ? tiles.dotRows(value, outGradients) : Value();
    const Value records = fitsRowTerms(scores) ? stage(backward.terms, first, backward.termCount()) : Value();
    Scalar isShifted;
    if (records && scores.plan.target.multipliesAsynchronously && !scores.element.isF32())
      isShifted = tiles.anyInColumn(records, attn::ShiftTerm);
    const Values terms = termsOf(records, first);
    auto forAnyTile = [&] {
      return operandsOf({visit, rows, products, terms, nullptr, isShifted}, weightGradients);
    };
    auto forWholeTile = [&] {
      Backward::Visit whole = visit;
      whole.isWhole = true;
      return operandsOf({whole, rows, products, terms, nullptr, emit.boolean(false)}, weightGradients);
    };
    const Values operands = schedule.separatesWholeTiles
                                ? emit.either(!(visit.isCut() || isShifted), forWholeTile, forAnyTile)
                                : forAnyTile();

    Values next(soFar);
    if (sums.value)
      next.back() = tiles.matmul(operands.front(), outGradients, soFar.back());
    if (sums.key)
      next.front() = tiles.matmul(operands.back(),
                                  scores.isWide() ? stage(sliceOf(scores.query), first, backward.sliceWidth())
                                                  : queries.front(),
                                  soFar.front());

    return next;
  }

  Schedule schedule;
  const KeyBlocks& blocks;
  Value rows;
  Values key;
  Value value;
  ScorePlace corner;
};

} // namespace

void Backward::walkByKeys(bool withKey, bool withValue) {
  if (scores.mask.keyLists)
    return walkByLists(withKey, withValue);
  Emitter& emit = plan.emit;
  const Schedule schedule = keyGradientSchedule(scores, withKey && hasDerivative(op.getScoreGrad()));
  const Scalar one = emit.i64(1);
  const Sequences owners =
      scores.keys.isPacked() ? scores.keys : Sequences::dense(scores.key.shape[0], scores.keys.capacity());
  const Scalar sharers = choose(eq(owners.count(), 1), scores.queries.count(), 1);
  const KeyBlocks keyBlocks(scores, schedule, owners);
  const Scalar blocks = keyBlocks.count() * scores.keyHeads;
  const bool isUnordered =
      !scores.isWide() &&
      op.getOrder(op.findSum(withKey ? attn::KeySum : attn::ValueSum).getResultNumber()) ==
          attn::Order::Unordered;

  Sums sums{
      .order = {scores, keyBlocks.count(), scores.queries.total() * scores.group / maxOf(owners.count(), 1)},
      .shares = isUnordered ? choose(blocks <= fewWorkgroups, emit.i64(atomicShares), 1) : one};
  SmallVector<AlignedRows, 2> results;
  auto define = [&](int number, int width) {
    Sum sum{scores.keys.byHead(results.emplace_back(plan, plan.define(op.findSum(number)), -1).view)};
    if (isUnordered) {
      View split = sum.whole;
      split.shape.front() = choose(sums.shares > 1, scores.keys.isPacked() ? one : split.shape.front(), 0);
      sum.atomic.emplace(plan, split, attn::Order::Unordered);
    }
    sums.widths.push_back(width);
    return sum;
  };
  if (withKey)
    sums.key = define(attn::KeySum, sliceWidth());
  if (withValue)
    sums.value = define(attn::ValueSum, scores.valueSize);
  if (!isUnordered && scores.group.constant() != 1) {
    sums.parts.emplace(scores, schedule.rows, sums.widths, blocks,
                       withKey ? llvm::divideCeil(scores.headSize, sliceWidth()) : 1,
                       scores.mask.origins.varyByRow() ? emit.boolean(false) : eq(sharers, 1));
    sums.shares = sums.parts->shares();
  }

  plan.forWork(withKey ? "key_gradient" : "value_gradient", blocks * sums.shares, schedule, [&](Scalar rank) {
    const Scalar item = sums.parts ? sums.parts->itemAt(rank) : rank;
    KeyGroup(*this, schedule, keyBlocks, item, sums)
        .build(sharers.i32(), sums.parts ? sums.parts->shareOf(item) : item / blocks.i32());
  });
  if (sums.parts && sums.shares.constant() != 1)
    plan.forWork("add_parts", choose(sums.shares > 1, blocks, 0), schedule, [&](Scalar item) {
      OwnKeys own(*this, schedule, keyBlocks, item, sums);
      own.forEachSlice(nullptr, [&](const QueryParts::Place& place) {
        sums.parts->gather(place, [&](size_t sum, Value total) { own.store(sum, total); });
      });
    });
  for (const std::optional<Sum>& sum : {sums.key, sums.value})
    if (sum && sum->atomic)
      sum->atomic->finish();
  SmallVector<RowResult> rowResults;
  for (const std::optional<Sum>& sum : {sums.key, sums.value})
    if (sum)
      rowResults.push_back({sum->whole, attn::Side::Key});
  TableCheck(scores, rowResults).launch();
  for (AlignedRows& result : results)
    result.copyOut();
}

} // namespace samebits::passes
