// The gradient of a learned table. A workgroup owns one tile of sums, and walks all the tiles of scores whose
// terms go, place by place, to the same elements: through sequences and heads, or down a diagonal. That
// scores them once more, which costs far less than an atomic for each score.

#include "ir/lanes.h"
#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/backward.h"
#include "passes/tiling/query_block.h"
#include "passes/tiling/scattered_sum.h"
#include "passes/tiling/tensor_map.h"

namespace samebits::passes {
namespace {

using attn::Variable;

/// The first score of a tile. All are i32.
struct Corner {
  Scalar batch;
  Scalar head;
  Scalar query;
  Scalar key;
};

class TableWalk {
public:
  TableWalk(Backward& backward, int sum, const TableForm& form)
      : backward(backward), plan(backward.plan), emit(plan.emit), scores(backward.scores), sum(sum),
        form(form), schedule(tableGradientSchedule(scores)), result(plan.define(backward.op.findSum(sum))) {}

  /// Each element has one owner, so none needs workspace.
  void byPosition() {
    AlignedRows aligned(plan, result, -1);
    const View& out = aligned.view;
    const auto names = llvm::map_to_vector(form.term.getIndices(), variableOf);
    const size_t queryAxis = llvm::find(names, Variable::QueryIndex) - names.begin();
    Scalars blocks = out.shape;
    blocks[queryAxis] = ceilDiv(blocks[queryAxis], schedule.rows);
    blocks.back() = ceilDiv(blocks.back(), schedule.tile);
    plan.forWork("table_gradient", productOf(emit, blocks), schedule, [&](Scalar item) {
      Scalars first = indicesIn(blocks, item.unsignedI64());
      first[queryAxis] = first[queryAxis] * schedule.rows;
      first.back() = first.back() * schedule.tile;
      Scalar isRead = first[queryAxis] < scores.queries.capacity() && first.back() < scores.keys.capacity();
      Corner start{emit.i32(0), emit.i32(0), first[queryAxis].i32(), first.back().i32()};
      for (auto [index, name, position] : llvm::zip_equal(form.term.getIndices(), names, first)) {
        if (!name)
          isRead = isRead && eq(position, emit.wrap(index).constant().value_or(-1));
        if (name == Variable::Batch || name == Variable::Head) {
          isRead = isRead && position < (name == Variable::Batch ? scores.queries.count() : scores.heads);
          (name == Variable::Batch ? start.batch : start.head) = position.i32();
        }
      }
      const Scalar heads = form.readsHead ? emit.i32(1) : scores.heads.i32();
      Tiles tiles(emit, schedule.rows);
      const Value total = addUp(tiles, choose(isRead, sequencesTogether() * heads, 0), [&](Scalar step) {
        return Corner{start.batch + step / heads, start.head + step % heads, start.query, start.key};
      });
      tiles.store(total, out.element, minOf(out.shape.back() - first.back(), schedule.tile).i32(),
                  [&](Scalar row) {
                    Scalars indices = first;
                    indices[queryAxis] = indices[queryAxis] + row.unsignedI64();
                    return RowPlace{out.addressOf(indices), indices[queryAxis] < out.shape[queryAxis]};
                  });
    });
    aligned.copyOut();
  }

  /// Folds each head's scores along lines on which the key grows by `slope` for each query, into a strip of
  /// one block's rows. A second kernel finishes each line, and scatters its one sum.
  void alongLines(int slope) {
    const Scalar blocks = ceilDiv(scores.queries.capacity(), schedule.rows);
    const Scalar lead = maxOf(blocks - 1, 0) * (slope * schedule.rows); // The strip's columns before key 0.
    const Scalar across = ceilDiv(lead + scores.keys.capacity(), schedule.tile);
    const Scalar sequences = form.readsBatch ? scores.queries.count() : minOf(scores.queries.count(), 1);
    const View strips = plan.allocate(
        emit.getF32Type(), {sequences, scores.heads, emit.i64(schedule.rows), across * schedule.tile});
    plan.forWork("table_gradient", sequences * scores.heads * across, schedule, [&](Scalar item) {
      const Scalars own = indicesIn({sequences, scores.heads, across}, item.unsignedI64());
      const Scalar column = own[2].i32() * schedule.tile;
      const Scalar firstKey = column - lead.i32();
      Scalar begin = emit.i32(0);
      Scalar end = blocks.i32();
      if (slope > 0) {
        begin = ceilDiv(maxOf(-firstKey, 0), schedule.rows);
        end = minOf(end, ceilDiv(scores.keys.capacity().i32() - firstKey, schedule.rows));
      }
      Tiles tiles(emit, schedule.rows);
      const Value total = addUp(tiles, sequencesTogether() * (end - begin), [&](Scalar step) {
        const Scalar query = (begin + step % (end - begin)) * schedule.rows;
        return Corner{own[0].i32() + step / (end - begin), own[1].i32(), query, firstKey + query * slope};
      });
      tiles.store(total, strips.element, emit.i32(schedule.tile), [&](Scalar row) {
        return RowPlace{strips.addressOf({own[0], own[1], row, column}), emit.boolean(true)};
      });
    });
    scatterLines(strips, lead, slope);
  }

private:
  Scalar sequencesTogether() const { return form.readsBatch ? emit.i32(1) : scores.queries.count().i32(); }

  QueryBlock blockAt(const Corner& at) const {
    const ScorePlace corner = scores.cornerOf(at.batch, at.head);
    return {{corner, {corner.queries, at.query}, emit.i32(1), schedule.rows}, at.head / scores.group.i32()};
  }

  /// Each lane tests the tile of one step.
  TileClasses classify(const Corner& at, Scalar exists) const {
    const QueryBlock own = blockAt(at);
    const Scalar keyEnd = own.corner.keys.length;
    const Mask::Verdict verdict =
        scores.mask.test(own.corner, {own.spanOf(at.query, schedule.rows),
                                      {at.key, minOf(at.key + schedule.tile, keyEnd) - 1, schedule.tile}});
    return {.visited = ballot(exists && verdict.mayKeep),
            .full = ballot(verdict.keepsAll && at.query + schedule.rows <= own.end() &&
                           at.key + schedule.tile <= keyEnd),
            .plain = ballot(verdict.isPlain)};
  }

  Value addUp(Tiles& tiles, Scalar steps, function_ref<Corner(Scalar step)> cornerAt) {
    return emit.loop(
        0, steps, schedule.sweepTiles, tiles.zeros(schedule.tile), [&](Scalar first, ValueRange carried) {
          const Scalar exists = plan.lane() < schedule.sweepTiles && first + plan.lane() < steps;
          const TileClasses classes = classify(cornerAt(choose(exists, first + plan.lane(), first)), exists);
          return emit.when(ne(classes.visited, 0), carried, [&] {
            return tiles.sweep(classes.visited, false, carried, [&](Scalar bit, ValueRange soFar) {
              return Values{addTile(tiles, cornerAt(first + bit), classes, bit, soFar[0])};
            });
          });
        })[0];
  }

  Value addTile(Tiles& tiles, const Corner& at, TileClasses classes, Scalar bit, Value total) {
    const QueryBlock own = blockAt(at);
    classes.segment = {own.corner, at.key, emit.boolean(false)};
    classes.start = at.key;
    auto times = [&](const View& ofQueries, const View& ofKeys) {
      const Value staged = scores.keys.stage(tiles, scores.element, ofKeys, own.corner.keys, own.keyHead,
                                             at.key, schedule.tile, paddedColumns(ofKeys), nullptr, &plan);
      // Whatever stands in for a missing query has no weight.
      const Value loaded = tiles.load(
          scores.element, paddedColumns(ofQueries), ofQueries.shape.back(),
          [&](Scalar row) {
            return RowPlace{ofQueries.addressOf(own.indicesOf(minOf(at.query + row, own.end() - 1))),
                            emit.boolean(true)};
          },
          mapTile(plan, ofQueries, {at.batch, at.head, at.query, emit.i32(0)}, schedule.rows,
                  emit.boolean(true), /*needsZeroRows=*/false));
      return tiles.dotRows(loaded, staged);
    };
    const Value rows = own.numbers(tiles);
    const Values terms = backward.termsOf(tiles, own, rows);
    const Value products = times(scores.query, scores.key);
    const Value weightGradients = times(backward.outGradient, scores.value);
    const TileIterator iterator(scores, own, schedule);
    const Value weights = backward.weights(
        tiles, {{iterator, classes, own.corner, bit, schedule.tile}, rows, products, terms, &own},
        [&](Scalar row, Scalar key) { return own.placeOf(row, key); });
    const Value keys = tiles.columnNumbers(schedule.tile, at.key);
    const Value differences = scores.weighting.differences(
        tiles, scores.weighting.drop(tiles, weightGradients, own.corner, keys, Backward::generatorIn(terms)),
        terms[attn::DeltaTerm], own.corner);
    const Values inputs{rows, keys, products, weights, differences, total};
    return tiles.map(inputs, [&](ArrayRef<Scalar> x) {
      Scalar next = x.back();
      backward.scoreGradient(own.placeOf(x[0], x[1]), x[2], x[3], x[4],
                             [&](int number, Scalar term, Scalar guard, ArrayRef<Scalar>) {
                               if (number == sum)
                                 next = next + choose(guard, term, 0);
                             });
      return next;
    });
  }

  void scatterLines(const View& strips, Scalar lead, int slope) {
    constexpr int rowsInFlight = 16;
    const ScatteredSum scattered(plan, result, attn::Order::Exact);
    const Scalar lastQuery = maxOf(scores.queries.capacity() - 1, 0) * slope;
    const Scalars lines{strips.shape[0], strips.shape[1], lastQuery + scores.keys.capacity()};
    for (const int pass : llvm::seq(ScatteredSum::passesFor(attn::Order::Exact)))
      plan.forEachPoint("scatter_lines", lines, [&](ArrayRef<Scalar> line) {
        const Scalar distance = (line[2] - lastQuery).i32();
        const Scalar total =
            emit.wrap(emit.loop(0, emit.i32(schedule.rows), rowsInFlight, emit.f32(0).value(),
                                [&](Scalar first, ValueRange soFar) {
                                  Scalar next = emit.wrap(soFar[0]);
                                  for (const int offset : llvm::seq(rowsInFlight)) {
                                    const Scalar column = lead.i32() + distance + (first + offset) * slope;
                                    next = next + strips.read({line[0], line[1], first + offset, column},
                                                              column >= 0 && column < strips.shape[3].i32());
                                  }
                                  return Values{next};
                                })[0]);
        // Any score of the line gives its indices. Where they are out of range, so was each term.
        ScorePlace place = scores.cornerOf(line[0].i32(), line[1].i32());
        place.query = maxOf(-distance, 0);
        place.key = maxOf(distance, 0);
        emit.when(ne(total, 0), [&] {
          backward.scoreGradient(place, total, total, total,
                                 [&](int number, Scalar, Scalar, ArrayRef<Scalar> indices) {
                                   if (number == sum)
                                     scattered.add(pass, indices, total, emit.boolean(true));
                                 });
        });
      });
    scattered.finish();
  }

  Backward& backward;
  PlanBuilder& plan;
  Emitter& emit;
  Scores& scores;
  int sum;
  TableForm form;
  Schedule schedule;
  View result;
};

} // namespace

std::optional<TableForm> Backward::tableFormOf(int sum) {
  const mlir::OpResult gradient = op.findSum(sum);
  const Type element = attn::typeOf(gradient).getElementType();
  if (op.getOrder(gradient.getResultNumber()) != attn::Order::Exact || element.isF64() ||
      scores.queries.isPacked() || scores.keys.isPacked() || scores.mask.keyLists ||
      !fitsTableGradient(scores))
    return std::nullopt;
  return TableForm::of(op, sum);
}

void Backward::walkByTable(int sum, const TableForm& form) {
  TableWalk walk(*this, sum, form);
  if (form.kind == TableForm::ByPosition)
    walk.byPosition();
  else
    walk.alongLines(form.kind == TableForm::ByDistance ? 1 : 0);
}

} // namespace samebits::passes
