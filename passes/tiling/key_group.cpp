#include "passes/tiling/key_group.h"

#include "passes/tiling/tensor_map.h"

namespace samebits::passes {
namespace {

using Sum = KeyGradients::Sum;

constexpr int64_t everyFourthTile = 0x1111111111111111;
static_assert(atomicShares == 4);

/// The rows of one workgroup.
class OwnKeys {
public:
  OwnKeys(Backward& backward, const KeyLaunch& launch, Scalar item)
      : backward(backward), scores(backward.scores), emit(scores.plan.emit), item(item),
        inOrder(launch.order.at(item % (launch.blocks.count() * launch.heads.count).i32())),
        block(launch.blocks.at(inOrder.item)), keyHead(inOrder.keyHead), launch(launch),
        tiles(emit, launch.schedule.rows, !scores.mask.origins.exist()) {}

  /// Runs `body` if the block has keys.
  void forEachSlice(function_ref<void()> prepare, function_ref<void(const QueryParts::Place&)> body) {
    emit.when(block.first < block.sequence.length, [&] {
      if (prepare)
        prepare();
      backward.forEachSlice(launch.key.has_value(), [&](Scalar first) {
        firstColumn = first;
        body({tiles, item, first / backward.sliceWidth()});
      });
    });
  }

  void store(size_t sum, Value total) {
    if (launch.key && sum == 0)
      store(total, scores.scale.value(), {sliceOf(launch.key->whole), launch.key->atomic});
    else
      store(total,
            scores.weighting.scaled(emit.f32(1),
                                    {block.sequence, block.sequence, keyHead * scores.group.i32()}),
            *launch.value);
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
  const KeyLaunch& launch;
  Tiles tiles;
  Scalar firstColumn; ///< Of the slice of the key's gradient.

private:
  /// The key of the block that a row of its sums belongs to.
  Scalar keyOf(Scalar row) const { return launch.round ? Tiles::columnHeldAt(row) : row; }

  void store(Value total, Scalar factor, const Sum& sum) {
    const View& view = sum.whole;
    const Value scaled =
        tiles.map(total, [&](ArrayRef<Scalar> x) { return Softmax::scaleResult(x[0], factor); });
    emit.when(sum.atomic ? eq(launch.shares, 1) : emit.boolean(true), [&] {
      tiles.store(scaled, view.element, view.shape.back(),
                  [&](Scalar row) { return rowIn(view, keyOf(row)); });
    });
    if (sum.atomic)
      emit.when(launch.shares > 1, [&] { add(scaled, *sum.atomic, view.shape.back().i32()); });
  }

  void add(Value share, const ScatteredSum& sum, Scalar columns) {
    const Value numbers = tiles.columnNumbers(tile::typeOf(share).getColumns(), emit.i32(0));
    const Scalar batch = scores.keys.isPacked() ? emit.i32(0) : block.sequence.batch;
    tiles.forEach({share, tiles.rowNumbers(emit.i32(0)), numbers}, [&](ArrayRef<Scalar> x) {
      const Scalar key = block.first + keyOf(x[1]);
      sum.add(0, {batch, keyHead, block.sequence.begin + key, x[2]}, x[0],
              key < block.sequence.length && x[2] < columns);
    });
  }
};

class KeyGroup : OwnKeys {
public:
  using OwnKeys::OwnKeys;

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
        const OwnRows own = launch.blocks.rowsOf(block, block.sequence.batch + sharer, keyHead * group);
        Backward::Walk walk{schedule, own, group, ~0};
        adjust(walk);
        return backward.walk(tiles, walk, carried, std::bind_front(&KeyGroup::step, this));
      });
    };
    const Values zeros = llvm::map_to_vector(launch.widths, [&](int width) { return tiles.zeros(width); });
    if (!launch.parts) {
      const Values totals = forSharers(zeros, [&](Backward::Walk& walk) {
        walk.share = choose(eq(launch.shares, 1), ~0, emit.i64(everyFourthTile) << share);
      });
      for (auto [sum, total] : llvm::enumerate(totals))
        store(sum, total);
      return;
    }
    const auto headsIn = std::bind_front(&QueryParts::membersOf, &*launch.parts, share);
    const auto aroundSweep = std::bind_front(&QueryParts::visit, &*launch.parts, place);
    const Values carried = forSharers(launch.parts->start(zeros), [&](Backward::Walk& walk) {
      walk.headsIn = headsIn;
      walk.aroundSweep = aroundSweep;
    });
    launch.parts->finish(place, share, carried, [&](size_t sum, Value total) { store(sum, total); });
  }

  ScorePlace placeOf(Scalar row, Scalar column) const {
    return {corner.queries, corner.keys, corner.head, column, row, corner.columns};
  }

  Value load(const View& view) {
    return tiles.load(
        view.element, paddedColumns(view), view.shape.back(), [&](Scalar row) { return rowIn(view, row); },
        mapRows(scores.plan, view, block, keyHead, schedule.rows));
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

  /// The operands of the trailing products: the weights, and then the gradients of the scores if they count.
  Values operandsOf(const Backward::Step& step, Value weightGradients) {
    const ValueRange generator = Backward::generatorIn(step.terms);
    const Value weights =
        backward.weights(tiles, step, [&](Scalar row, Scalar column) { return placeOf(row, column); });
    const Value rounded =
        tiles.roundOperand(scores.weighting.drop(tiles, weights, corner, rows, generator), scores.element);
    if (!launch.key)
      return {rounded};
    const Value differences = scores.weighting.differences(
        tiles, scores.weighting.drop(tiles, weightGradients, corner, rows, generator),
        step.terms[attn::DeltaTerm], corner);
    const Values inputs{rows, tiles.columnNumbers(schedule.tile, step.visit.first()), step.products, weights,
                        backward.withoutMasked(tiles, step.visit, weights, differences)};
    const Value gradients = tiles.map(inputs, [&](ArrayRef<Scalar> x) {
      return backward.scoreGradient(placeOf(x[0], x[1]), x[2], x[3], x[4]);
    });
    return {rounded, tiles.roundOperand(gradients, scores.element)};
  }

  Values weigh(const Backward::Visit& visit, ValueRange queries, Value outGradients) {
    const Scalar first = visit.first();
    const Value products = tiles.dotChunks(key, queries);
    const Value weightGradients = launch.key ? tiles.dotRows(value, outGradients) : Value();
    const Value records = fitsRowTerms(scores) ? stage(backward.terms, first, backward.termCount()) : Value();
    Scalar isShifted;
    // Leaving shifts to a branch pays where vector work competes with the products.
    if (records && (isAsynchronous(scores) || scores.plan.target.issue.gapTicks > 0))
      isShifted = tiles.anyInColumn(records, attn::ShiftTerm);
    const Values terms = termsOf(records, first);
    auto forAnyTile = [&] {
      return operandsOf({visit, rows, products, terms, nullptr, isShifted, schedule.waitsHalfway},
                        weightGradients);
    };
    auto forWholeTile = [&] {
      Backward::Visit whole = visit;
      whole.isWhole = true;
      return operandsOf({whole, rows, products, terms, nullptr, emit.boolean(false), schedule.waitsHalfway},
                        weightGradients);
    };
    return schedule.separatesWholeTiles ? emit.either(!(visit.isCut() || isShifted), forWholeTile, forAnyTile)
                                        : forAnyTile();
  }

  Values step(const Backward::Visit& visit, ValueRange soFar) {
    corner = visit.corner;
    const Scalar first = visit.first();
    const Values queries = llvm::map_to_vector(scores.queryChunks, [&](const View& chunk) {
      return stage(chunk, first, paddedColumns(chunk), &scores.plan);
    });
    const Value outGradients = stage(backward.outGradient, first, scores.valueSize, &scores.plan);
    const Values operands = launch.round ? Values() : weigh(visit, queries, outGradients);
    Values next(soFar);
    if (launch.value)
      next.back() = tiles.matmul(operands.front(), outGradients, soFar.back());
    if (!launch.key)
      return next;
    const Value slice =
        scores.isWide() ? stage(sliceOf(scores.query), first, backward.sliceWidth()) : queries.front();
    next.front() =
        launch.round
            ? tiles.transposedMatmul(launch.round->stage(tiles, corner, block.first, first, schedule.tile),
                                     slice, soFar.front())
            : tiles.matmul(operands.back(), slice, soFar.front());
    return next;
  }

  const Schedule& schedule = launch.schedule;
  Value rows;
  Values key;
  Value value;
  ScorePlace corner;
};

} // namespace

void sumKeyBlock(Backward& backward, const KeyLaunch& launch, Scalar item, Scalar sharers, Scalar share) {
  KeyGroup(backward, launch, item).build(sharers, share);
}

void addKeyParts(Backward& backward, const KeyLaunch& launch, Scalar item) {
  OwnKeys keys(backward, launch, item);
  keys.forEachSlice(nullptr, [&](const QueryParts::Place& place) {
    launch.parts->gather(place, [&](size_t sum, Value total) { keys.store(sum, total); });
  });
}

} // namespace samebits::passes
