#include "passes/tiling/forward_group.h"

#include "ir/fp8.h"

namespace samebits::passes {

using tile::Reduction;

namespace {

constexpr int widestReload = 128;

/// Each column's number, with its four lowest bits rotated left. By 1 that is the order in which a product
/// takes columns of fp8, and by 3 its inverse.
SmallVector<int> rotatedColumns(int count, int bits) {
  return llvm::map_to_vector(llvm::seq(count), [&](int column) {
    const int low = column & 15;
    return column - low + ((low << bits | low >> (4 - bits)) & 15);
  });
}

} // namespace

ForwardGroup::ForwardGroup(Scores& scores, const Schedule& schedule, const QueryBlock& own,
                           const Prologue* prologue, bool isSecondPass)
    : schedule(schedule), keyTiles(scores, own, schedule), scores(scores), emit(scores.plan.emit),
      softmax(scores.softmax), tiles(emit, schedule.rows, !scores.mask.origins.exist()), own(own),
      valueColumns(
          schedule.copies() == 1
              ? scores.valueSize
              : paddedColumns(static_cast<int>(llvm::PowerOf2Ceil(scores.valueSize)) / schedule.copies())),
      copy(schedule.copies() == 1 ? emit.i32(0) : scores.plan.wave() / (schedule.waves / schedule.copies())),
      rows(own.numbers(tiles)), isSecondPass(isSecondPass) {
  if (prologue && prologue->exists())
    query = {prologue->compute(tiles, own)};
  else if (schedule.splitsValue)
    query = own.stage(tiles, scores.queryChunks);
  else if (!scores.isWide() || scores.plan.target.multipliesAsynchronously)
    query = own.load(tiles, scores.queryChunks, prologue && !isSecondPass ? &scores.plan : nullptr);
  if (readsFp8(scores.key))
    query = {tiles.convert(
        tiles.pick(tiles.convert(query.front(), emit.getF32Type()), rotatedColumns(scores.headSize, 1)),
        scores.element)};
  if (scores.weighting.drops())
    generator = tiles.mapToMany(rows, [&](ArrayRef<Scalar> x) {
      return scores.weighting.generatorOf(own.placeOf(minOf(x[0], own.end() - 1), {}));
    });
}

RowTiles ForwardGroup::empty() {
  return {tiles.splat(1, emit.f32(-INFINITY)), tiles.zeros(1), tiles.zeros(valueColumns)};
}

/// Scores tend to rise towards the latest keys, so a reference that is taken from those seldom has to move.
TileClasses ForwardGroup::classify(const Segment& keys) {
  return keyTiles.classify(keys, TileOrder::Descending);
}

RowTiles ForwardGroup::segmentAlone(Scalar number) {
  return RowTiles::of(
      keyTiles.visitSegment(number, empty().values(), [&](const Segment& keys, ValueRange none) {
        const TileClasses classes = classify(keys);
        return emit.when(ne(classes.visited, 0), none,
                         [&] { return sweepSegment(classes, none.back()).values(); });
      }));
}

RowTiles ForwardGroup::sweepSegment(const TileClasses& classes, Value zeros) {
  segment = classes.segment;
  own.corner = segment.corner;
  if (isSecondPass)
    nonFinite.emplace(scores, scores.value, own.keyHead, classes);
  // A wide query in registers would leave none for merging segments, so each segment loads it again.
  if (query.empty())
    query = own.load(tiles, scores.queryChunks);
  const RowTiles none = empty();
  const Running first{
      {none.reference, tiles.zeros(scores.plan.target.lanesPerRow), zeros}, none.sum, none.reference};
  const auto takeStep = schedule.splitsKeys ? &ForwardGroup::splitStep
                        : schedule.isLed    ? &ForwardGroup::ledStep
                                            : &ForwardGroup::step;
  RowTiles state = RowTiles::of(tiles.sweep(
      classes.visited, schedule.staggered, first.carried(),
      [&](Scalar bit, ValueRange carried) {
        return std::invoke(takeStep, this, Running::of(carried), classes, bit).carried();
      },
      schedule.lags));
  state.sum = tiles.reduceAcrossLanes(Reduction::Sum, state.sum);
  state.weighted = amongAccumulators(state.weighted);
  if (readsFp8(scores.value))
    state.weighted = tiles.pick(state.weighted, rotatedColumns(valueColumns, 3));
  return state;
}

RowTiles ForwardGroup::merge(const RowTiles& earlier, const RowTiles& later, const SegmentSpill& area) {
  const Values row =
      tiles.mapToMany({earlier.reference, earlier.sum, later.reference, later.sum}, [&](ArrayRef<Scalar> x) {
        const Softmax::Merged merged = softmax.merge(x[0], x[1], x[2], x[3]);
        return Scalars{merged.reference, merged.sum, merged.earlierWeight, merged.laterWeight};
      });
  auto mergeChunk = [&](Value other, Value chunk) {
    return tiles.map({other, row[2], chunk, row[3]},
                     [](ArrayRef<Scalar> x) { return Softmax::mergeValues(x[0], x[1], x[2], x[3]); });
  };
  if (!area.isUsedBy(schedule))
    return {row[0], row[1], mergeChunk(earlier.weighted, later.weighted)};
  auto reloadAndMerge = [&](Value chunk, int first) {
    const int columns = tile::typeOf(chunk).getColumns();
    auto locate = [&](Scalar place) { return area.locate(tiles, own, place, firstColumn() + first); };
    return mergeChunk(first < schedule.keptColumns
                          ? tiles.reload(columns)
                          : tiles.load(emit.getF32Type(), columns, emit.i32(columns), locate),
                      chunk);
  };
  return {row[0], row[1], tiles.inChunks(later.weighted, widestReload, reloadAndMerge, schedule.keptColumns)};
}

Value ForwardGroup::scaled(Value tile, Value factor) {
  return tiles.map({tile, factor}, [](ArrayRef<Scalar> x) { return Softmax::scaleResult(x[0], x[1]); });
}

Scalar ForwardGroup::findsNonFinite(const SecondPass& pass, Value weighted) {
  if (schedule.splitsKeys) // The last waves may have columns of no meaning.
    weighted = tiles.map({weighted, tiles.columnNumbers(valueColumns, firstColumn())},
                         [&](ArrayRef<Scalar> x) { return choose(x[1] < scores.valueSize, x[0], 0); });
  return pass.findsNonFinite(tiles, weighted);
}

View ForwardGroup::ownColumnsOf(const View& view) const {
  if (!schedule.splitsValue)
    return view;
  View half = view.columns(firstColumn(), valueColumns);
  half.shape.back() = emit.i64(valueColumns);
  return half;
}

void ForwardGroup::spill(Value tile, const SegmentSpill& area) {
  if (!area.isUsedBy(schedule))
    return;
  const int kept = schedule.keptColumns;
  if (kept > 0)
    tiles.spill(tiles.columnsOf(tile, 0, kept));
  if (kept < valueColumns)
    tiles.store(tiles.columnsOf(tile, kept, valueColumns), emit.getF32Type(), emit.i32(valueColumns - kept),
                [&](Scalar place) { return area.locate(tiles, own, place, firstColumn() + kept); });
}

void ForwardGroup::save(const RowTiles& state, const View& weighted, const View& sums, Scalar isSpoilt) {
  store(state.weighted, weighted);
  forEachRow({state.reference, state.sum}, [&](auto row, auto x, Scalar exists) {
    emit.when(exists, [&] {
      sums.write({row[0], row[1], row[2], emit.i32(0)}, x[0]);
      sums.write({row[0], row[1], row[2], emit.i32(1)}, choose(isSpoilt, NAN, x[1]));
    });
    return Scalars();
  });
}

Value ForwardGroup::applyEpilogue(Epilogue& epilogue, ArrayRef<View> operands, Value result, Value lse) {
  const Values loaded =
      llvm::map_to_vector(operands, [&](const View& view) { return own.load(tiles, ownColumnsOf(view)); });
  return epilogue.apply(tiles, {result, lse, loaded}, own.numbers(tiles), firstColumn(),
                        [&](Scalar row) { return own.indicesOf(minOf(row, own.end() - 1)); });
}

void ForwardGroup::store(Value tile, const View& view) {
  own.store(tiles, tile, view, firstColumn());
}

Values ForwardGroup::forEachRow(ValueRange inputs,
                                function_ref<Scalars(ArrayRef<Scalar>, ArrayRef<Scalar>, Scalar)> body) {
  Values operands{rows};
  llvm::append_range(operands, inputs);
  return tiles.mapToMany(operands, [&](ArrayRef<Scalar> x) {
    return body(own.indicesOf(x[0]), x.drop_front(), own.exists(x[0]) && eq(copy, 0));
  });
}

/// A wave that loads its own operands of a product widens them on the way, so they stay narrow until then.
bool ForwardGroup::readsFp8(const View& view) const {
  return schedule.splitsKeys && scores.plan.target.multipliesInFragments && isFp8(view.element);
}

} // namespace samebits::passes
