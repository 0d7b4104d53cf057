#include "passes/tiling/table_tiles.h"

#include "ir/halves.h"
#include "passes/kernel/layouts.h"
#include "passes/tiling/runs.h"
#include "passes/tiling/table_form.h"

namespace samebits::passes {

using attn::Variable;

TableTiles::TableTiles(const Scores& scores, int width) : scores(scores), width(width) {
  // From an origin, tiles start at any column, and along a list their keys lie anywhere.
  if (width == 0 || scores.mask.origins.exist() || scores.mask.keyLists || scores.isWide())
    return;
  int registers = scores.valueSize <= 64 ? 64 : 32;
  for (attn::LoadOp load : scores.scoreMod.getOps<attn::LoadOp>()) {
    const Type element = load.getTensor().getType().getElementType();
    if (!(element.isF32() || isShortFloat(element)) || !isByPosition(load.getIndices()))
      continue;
    registers -=
        width * tile::bytesOf(element) / 4 * scores.plan.target.rowsPerWave / scores.plan.target.waveSize;
    if (registers >= 0)
      taken.push_back(load);
  }
}

static RowPlace placeIn(const Scores& scores, attn::LoadOp load, const ScorePlace& at) {
  Emitter& emit = scores.plan.emit;
  const View view = scores.plan.viewOf(load.getTensor());
  Scalar exists = emit.boolean(true);
  Scalars indices;
  for (auto [index, extent] : llvm::zip_equal(load.getIndices(), view.shape)) {
    const std::optional<Variable> name = variableOf(index);
    indices.push_back(!name                          ? emit.i64(emit.wrap(index).constant().value_or(-1))
                      : name == Variable::Batch      ? at.queries.batch
                      : name == Variable::Head       ? at.head
                      : name == Variable::QueryIndex ? at.query
                                                     : at.key);
    exists = exists && indices.back() >= 0 && indices.back() < extent;
  }
  return {view.addressOf(indices), exists};
}

void prefetchTables(const Scores& scores, const OwnRows& own, const TileClasses& classes, Scalar bit) {
  const Target& target = scores.plan.target;
  if (!target.prefetches || scores.mask.keyLists)
    return;
  Emitter& emit = scores.plan.emit;
  const Scalar later = (classes.visited >> bit >> 1).i32();
  const Scalar first = classes.firstOf(bit + 1 + emit.emit<math::CountTrailingZerosOp>(later));
  const bool walksKeys = own.corner.columns == attn::Side::Key;
  const int tile = std::abs(classes.stride);
  for (attn::LoadOp load : scores.scoreMod.getOps<attn::LoadOp>()) {
    if (!isByPosition(load.getIndices()))
      continue;
    const int keysInLine = lineBytes / tile::bytesOf(load.getTensor().getType().getElementType());
    const int across = static_cast<int>(llvm::divideCeil(walksKeys ? tile : own.count, keysInLine));
    const int lines = across * (walksKeys ? own.count : tile);
    for (int done = 0; done < lines; done += own.count / target.rowsPerWave * target.waveSize) {
      const Scalar line = emit.emit<wave::ThreadOp>() + done;
      const Scalar row = (walksKeys ? own.block.first : first) + line / across;
      ScorePlace at = own.corner;
      at.head = classes.segment.corner.head + row % own.spread;
      at.query = row / own.spread;
      at.key = (walksKeys ? first : own.block.first) + line % across * keysInLine;
      const RowPlace place = placeIn(scores, load, at);
      emit.when(ne(later, 0) && line < lines && place.exists,
                [&] { wave::PrefetchOp::create(emit, place.address.value()); });
    }
  }
}

Values TableTiles::fetch(Tiles& tiles, const QueryBlock& own, Scalar first) const {
  Emitter& emit = scores.plan.emit;
  return llvm::map_to_vector(taken, [&](attn::LoadOp load) {
    const View view = scores.plan.viewOf(load.getTensor());
    auto locate = [&](Scalar place) {
      return placeIn(scores, load, own.placeOf(minOf(own.rowAt(tiles, place), own.end() - 1), first));
    };
    const Scalar columns = minOf(view.shape.back() - first, width).i32();
    const Scalar isAligned = [&] {
      const Emitter::InsertionGuard guard(emit);
      scores.plan.leaveKernel();
      return (Runs::isAligned(view, view.rank() - 1) &&
              eq(view.shape.back() * view.elementBytes() % tile::vectorBytes, 0))
          .i64();
    }();
    const Value fetched = emit.either(
        ne(isAligned, 0), [&] { return Values{tiles.load(view.element, width, columns, locate)}; },
        [&] {
          const Values rows = tiles.mapToMany(tiles.rowNumbers(emit.i32(0)), [&](ArrayRef<Scalar> x) {
            const RowPlace row = locate(x[0]);
            return Scalars{row.address, choose(row.exists, columns, 0)};
          });
          const Value elements =
              tiles.map({rows[0], rows[1], tiles.columnNumbers(width, emit.i32(0))}, [&](ArrayRef<Scalar> x) {
                return View{view.element, x[0], {view.shape.back()}, {view.strides.back()}}.read(x[2],
                                                                                                 x[2] < x[1]);
              });
          return Values{tiles.convert(elements, view.element)};
        })[0];
    return tiles.convert(fetched, emit.getF32Type());
  });
}

} // namespace samebits::passes
