// The forward pass of attention, in two schedules with the same bits.
//
// Prefill gives a workgroup a block of one head's queries, and has it walk the segments of the keys.
// Decoding gives it the few queries of all the heads that share a key head, and one segment; a second
// kernel merges the segments. The plan picks one at each launch.

#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/nodes.h"
#include "passes/tiling/schedule.h"
#include "passes/tiling/softmax.h"

namespace samebits {
namespace {

using tile::Reduction;

/// The state of the softmax of a workgroup's rows.
struct RowTiles {
  Value reference;
  Value sum;
  Value weighted; ///< The weighted sum of values.

  static RowTiles of(ValueRange values) { return {values[0], values[1], values[2]}; }
  Values values() const { return {reference, sum, weighted}; }
};

/// The same within a segment, where each lane has its own part of the sum. The last two follow from the
/// reference, and are kept to save their instructions.
struct Running : RowTiles {
  Value offset;
  Value alarm;

  static Running of(ValueRange values) { return {RowTiles::of(values), values[3], values[4]}; }
  Values carried() const { return {reference, sum, weighted, offset, alarm}; }
};

/// One workgroup. Its rows run through `spread` heads for each position.
class ForwardGroup {
public:
  ForwardGroup(Scores& scores, const Schedule& schedule, const RowBlock& block, Scalar keyHead,
               Scalar firstHead, Scalar spread)
      : scores(scores), emit(scores.plan.emit), schedule(schedule), softmax(scores.unit(), scores.element),
        tiles(emit, schedule.rows), block(block), keyHead(keyHead), spread(spread),
        origin{block.sequence, scores.keys.at(block.sequence.batch), firstHead},
        rows(tiles.rowNumbers(block.first)) {
    query = tiles.load(scores.element, scores.headSize, scores.query.shape.back(),
                       [&](Scalar row) { return rowIn(scores.query, row); });
  }

  Scalar keyCount() const { return origin.keys.length; }
  RowTiles empty() {
    return {tiles.splat(1, emit.f32(-INFINITY)), tiles.zeros(1), tiles.zeros(scores.valueSize)};
  }

  TileClasses classify(Scalar start) {
    const Scalar last = minOf(block.first + schedule.rows, block.sequence.length * spread) - 1;
    const int slack = spread.constant() == 1 ? 0 : columnStep;
    return scores.classify(attn::Side::Key, origin, spread,
                           {block.first / spread, last / spread, schedule.rows + slack}, start, schedule.tile,
                           schedule.sweepTiles);
  }

  /// The softmax of one segment alone.
  RowTiles sweepSegment(Scalar start, const TileClasses& classes) {
    const RowTiles none = empty();
    const Running first{{none.reference, tiles.zeros(scores.plan.target.lanesPerRow), none.weighted},
                        none.sum,
                        none.reference};
    RowTiles state = RowTiles::of(tiles.sweep(
        classes.visited, schedule.staggered, first.carried(), [&](Scalar bit, ValueRange carried) {
          return step(Running::of(carried), start + bit * schedule.tile, classes.isPartial(bit)).carried();
        }));
    state.sum = tiles.reduceAcrossLanes(Reduction::Sum, state.sum);
    return state;
  }

  RowTiles merge(const RowTiles& earlier, const RowTiles& later) {
    const Values row = tiles.mapToMany(
        {earlier.reference, earlier.sum, later.reference, later.sum}, [&](ArrayRef<Scalar> x) {
          const Softmax::Merged merged = softmax.merge(x[0], x[1], x[2], x[3]);
          return Scalars{merged.reference, merged.sum, merged.earlierWeight, merged.laterWeight};
        });
    return {row[0], row[1],
            tiles.map({earlier.weighted, row[2], later.weighted, row[3]},
                      [](ArrayRef<Scalar> x) { return Softmax::mergeValues(x[0], x[1], x[2], x[3]); })};
  }

  /// `parking` is [batch, head, position, run, element].
  void park(Value tile, const View& parking) {
    tiles.store(tile, parking.element, emit.i32(scores.valueSize),
                [&](Scalar row) { return parkedRow(parking, row); });
  }

  Value unpark(const View& parking) {
    return tiles.load(parking.element, scores.valueSize, emit.i32(scores.valueSize),
                      [&](Scalar row) { return parkedRow(parking, row); });
  }

  void store(Value tile, const View& view) {
    tiles.store(tile, view.element, view.shape.back(), [&](Scalar row) { return rowIn(view, row); });
  }

  /// Runs `body` on each row's indices and its elements of `inputs`, and gives its result as a tile.
  Value forEachRow(ValueRange inputs,
                   function_ref<Scalar(ArrayRef<Scalar> indices, ArrayRef<Scalar>, Scalar exists)> body) {
    Values operands{rows};
    llvm::append_range(operands, inputs);
    return tiles.map(operands,
                     [&](ArrayRef<Scalar> x) { return body(indicesOf(x[0]), x.drop_front(), exists(x[0])); });
  }

  Value scaled(Value tile, Value factor) {
    return tiles.map({tile, factor}, [](ArrayRef<Scalar> x) { return Softmax::scaleResult(x[0], x[1]); });
  }

private:
  Scalar exists(Scalar row) const { return row < block.sequence.length * spread; }

  ScorePlace placeOf(Scalar row, Scalar key) const {
    return {origin.queries, origin.keys, origin.head + row % spread, row / spread, key};
  }

  Scalars indicesOf(Scalar row) const {
    const ScorePlace place = placeOf(row, {});
    return Sequences::indicesOf(block.sequence, place.head, place.query);
  }

  RowPlace rowIn(const View& view, Scalar row) const {
    return {view.addressOf(indicesOf(block.first + row)), exists(block.first + row)};
  }

  RowPlace parkedRow(const View& parking, Scalar row) const {
    RowPlace place = rowIn(parking, row);
    place.runPitch = parking.strides[3] * parking.elementBytes();
    return place;
  }

  Value scoresOf(Scalar first, Scalar isPartial) {
    const Value keys = tiles.columnNumbers(schedule.tile, first);
    const Value products = tiles.dotRows(query, scores.keys.stage(tiles, scores.key, origin.keys, keyHead,
                                                                  first, schedule.tile, scores.headSize));
    const Value modified = tiles.map({products, rows, keys}, [&](ArrayRef<Scalar> x) {
      return scores.modified(x[0], placeOf(x[1], x[2]));
    });
    return emit.when(isPartial, modified, [&] {
      const Value kept =
          tiles.map({modified, rows, tiles.columnNumbers(schedule.tile, first)}, [&](ArrayRef<Scalar> x) {
            return choose(scores.keeps(placeOf(x[1], x[2])), x[0], -INFINITY);
          });
      // Counted from the end, so that the mask's numbers need not be kept for this.
      return emit.when(first + schedule.tile > keyCount(), kept, [&] {
        return Values{tiles.map({kept, tiles.columnNumbers(schedule.tile, first - keyCount())},
                                [](ArrayRef<Scalar> x) { return choose(x[1] < 0, x[0], -INFINITY); })};
      });
    })[0];
  }

  /// Moves the reference of each row that has outgrown it, and shifts the scores of each row that needs
  /// that. Other rows keep their bits, so it cannot matter whether their wave comes here.
  Values rebase(const Running& state, Value logits, Value largest) {
    const Values row = tiles.mapToMany(
        {state.reference, tiles.reduceAcrossLanes(Reduction::Max, largest)}, [&](ArrayRef<Scalar> x) {
          const Scalar reference = choose(softmax.outgrows(x[1], x[0]), x[1], x[0]);
          const Softmax::Base base = softmax.baseOf(reference);
          return Scalars{reference, softmax.rescaling(x[0], reference), base.shift, base.offset,
                         softmax.alarmOf(reference)};
        });
    auto rescaled = [&](Value tile) {
      return tiles.map({tile, row[1]}, [](ArrayRef<Scalar> x) { return x[0] * x[1]; });
    };
    Values results =
        Running{{row[0], rescaled(state.sum), rescaled(state.weighted)}, row[3], row[4]}.carried();
    results.push_back(tiles.map({logits, row[2]}, [](ArrayRef<Scalar> x) { return x[0] - x[1]; }));
    return results;
  }

  Running step(Running state, Scalar first, Scalar isPartial) {
    const int lanes = scores.plan.target.lanesPerRow;
    const Value logits = scoresOf(first, isPartial);
    const Value largest = tiles.reduceWithinLanes(Reduction::Max, logits, lanes);
    const Scalar isAlarmed =
        tiles.any(tiles.map({largest, state.alarm}, [](ArrayRef<Scalar> x) { return x[0] > x[1]; }));
    Values current = state.carried();
    current.push_back(logits);
    current = emit.when(isAlarmed, current, [&] { return rebase(state, logits, largest); });
    state = Running::of(current);

    const Value weights = tiles.map({current.back(), state.offset},
                                    [&](ArrayRef<Scalar> x) { return softmax.weight(x[0], x[1]); });
    state.sum = tiles.reduceWithinLanes(Reduction::Sum, weights, lanes, state.sum);
    const Value rounded = tiles.roundOperand(weights, scores.element);
    const Value values =
        scores.keys.stage(tiles, scores.value, origin.keys, keyHead, first, schedule.tile, scores.valueSize);
    state.weighted = tiles.matmul(rounded, values, state.weighted);
    return state;
  }

  Scores& scores;
  Emitter& emit;
  Schedule schedule;
  Softmax softmax;
  Tiles tiles;
  RowBlock block;
  Scalar keyHead;
  Scalar spread;
  ScorePlace origin;
  Value rows;
  Value query;
};

class Forward {
public:
  Forward(PlanBuilder& plan, attn::AttentionOp op)
      : plan(plan), emit(plan.emit), scores(plan, op), softmax(scores.unit(), scores.element) {
    auto rowResult = [&](Value result) {
      return result.use_empty() ? std::nullopt
                                : std::optional(scores.queries.rowsByHead(plan.define(result)));
    };
    lse = rowResult(op.getLse());
    rowState = rowResult(op.getRowState());
    if (op.getSinks())
      sinks = plan.viewOf(op.getSinks());

    AlignedRows alignedOut(plan, plan.define(op.getOut()), /*rowAxis=*/-1);
    out = scores.queries.byHead(alignedOut.view);
    // The host does not know the longest of packed keys, and so cannot size a grid by it.
    const Scalar rowsPerKeyHead = scores.queries.total() * scores.group;
    const Scalar decodes = scores.keys.isPacked()
                               ? emit.boolean(false)
                               : rowsPerKeyHead <= minOf(scores.queries.count() * decodeSchedule(scores).rows,
                                                         attn::maxSequenceLength);
    prefill(!decodes);
    if (decodes.constant() != 0)
      decode(decodes);
    alignedOut.copyOut();
  }

private:
  /// f32 workspace with a row for each row of `out`, after the `outer` axis.
  View rowWorkspace(Scalar needed, Scalar outer, Scalar columns) {
    const Scalar sequences = scores.queries.isPacked() ? emit.i64(1) : scores.queries.count();
    View view = plan.allocateIf(needed, emit.getF32Type(),
                                {outer, sequences, scores.heads, scores.queries.capacity(), columns});
    if (scores.queries.isPacked())
      view.strides[1] = emit.i64(0);
    return view;
  }

  /// Writes what a row gives besides `out`, if `writes`, and returns the factor that normalises `out`.
  Scalar finishRow(ArrayRef<Scalar> row, Scalar reference, Scalar sum, Scalar writes) {
    const Softmax::Finished finished = softmax.finish(reference, sum, sinks ? sinks->read(row[1]) : Scalar());
    emit.when(writes, [&] {
      if (lse)
        lse->write(row, finished.lse);
      if (rowState) {
        rowState->write({row[0], row[1], row[2], emit.i32(attn::ShiftTerm)}, finished.base.shift);
        rowState->write({row[0], row[1], row[2], emit.i32(attn::LogarithmTerm)}, finished.base.offset);
      }
    });
    return finished.factor;
  }

  /// Registers cannot hold the weighted sums of two segments, so the earlier one waits in the workspace.
  void prefill(Scalar needed) {
    const Schedule schedule = prefillSchedule(scores);
    const Scalar one = emit.i64(1);
    constexpr int runLength = runBytes / sizeof(float);
    const View parked = rowWorkspace(needed && scores.keys.capacity() > schedule.sweepLength(),
                                     emit.i64(scores.valueSize / runLength), emit.i64(runLength))
                            .permuted({1, 2, 3, 0, 4});
    const Scalar blocks = scores.queries.blockCount(schedule.rows, one);
    plan.dispatch("prefill", choose(needed, blocks * scores.heads, 0), schedule.waves, [&](Scalar workgroup) {
      const QueryWork work = scores.queryWorkOf(workgroup, schedule.rows);
      emit.when(work.block.first < work.block.sequence.length, [&] {
        ForwardGroup group(scores, schedule, work.block, work.keyHead, work.head, emit.i32(1));
        const RowTiles state = walkSegments(group, schedule, parked);
        const Value factor =
            group.forEachRow({state.reference, state.sum}, [&](auto row, auto x, Scalar exists) {
              return finishRow(row, x[0], x[1], exists);
            });
        group.store(group.scaled(state.weighted, factor), out);
      });
    });
  }

  RowTiles walkSegments(ForwardGroup& group, const Schedule& schedule, const View& parked) {
    Values inits = group.empty().values();
    inits.push_back(emit.boolean(false));
    return RowTiles::of(
        emit.loop(0, group.keyCount(), schedule.sweepLength(), inits, [&](Scalar start, ValueRange carried) {
          const TileClasses classes = group.classify(start);
          return emit.when(ne(classes.visited, 0), carried, [&] {
            const RowTiles earlier = RowTiles::of(carried);
            const Scalar hasEarlier = emit.wrap(carried.back());
            emit.when(hasEarlier, [&] { group.park(earlier.weighted, parked); });
            const RowTiles later = group.sweepSegment(start, classes);
            Values next = emit.when(hasEarlier, later.values(), [&] {
              return group.merge({earlier.reference, earlier.sum, group.unpark(parked)}, later).values();
            });
            next.push_back(emit.boolean(true));
            return next;
          });
        }));
  }

  void decode(Scalar needed) {
    const Schedule schedule = decodeSchedule(scores);
    const Scalar segments = ceilDiv(scores.keys.capacity(), schedule.sweepLength());
    const View weighted = rowWorkspace(needed, segments, out.shape.back());
    const View sums = rowWorkspace(needed, segments, emit.i64(2));
    const Scalar workgroups =
        scores.queries.blockCount(schedule.rows, scores.group) * segments * scores.keyHeads;
    plan.dispatch(
        "decode", choose(needed, workgroups, 0), schedule.waves,
        [&](Scalar workgroup) {
          const Scalar keyHead = workgroup % scores.keyHeads.i32();
          const Scalar rest = workgroup / scores.keyHeads.i32();
          const Scalar segment = rest % segments.i32();
          const Scalar spread = scores.group.i32();
          const RowBlock block = scores.queries.locate(rest / segments.i32(), schedule.rows, scores.group);
          emit.when(block.first < block.sequence.length * spread, [&] {
            ForwardGroup group(scores, schedule, block, keyHead, keyHead * spread, spread);
            const Scalar start = segment * schedule.sweepLength();
            const Values none = llvm::to_vector(ArrayRef(group.empty().values()).drop_back());
            const Values row = emit.when(start < group.keyCount(), none, [&] {
              const TileClasses classes = group.classify(start);
              return emit.when(ne(classes.visited, 0), none, [&] {
                const RowTiles state = group.sweepSegment(start, classes);
                group.store(state.weighted, weighted.at(segment));
                return Values{state.reference, state.sum};
              });
            });
            group.forEachRow(row, [&](auto indices, auto x, Scalar exists) {
              emit.when(exists, [&] {
                for (const int term : {0, 1})
                  sums.write({segment, indices[0], indices[1], indices[2], emit.i32(term)}, x[term]);
              });
              return exists;
            });
          });
        },
        schedule.paired);
    mergeSegments(needed, weighted, sums);
  }

  void mergeSegments(Scalar needed, const View& weighted, const View& sums) {
    Scalars domain(llvm::drop_begin(weighted.shape));
    domain[0] = choose(needed, domain[0], 0);
    plan.forEachPoint("merge", domain, [&](ArrayRef<Scalar> point) {
      const Values empty = valuesOf({emit.f32(-INFINITY), emit.f32(0), emit.f32(0)});
      const Scalars row =
          emit.wrap(emit.loop(0, weighted.shape[0], 1, empty, [&](Scalar segment, ValueRange carried) {
            const Scalars earlier = emit.wrap(carried);
            auto term = [&](int index) {
              return sums.read({segment, point[0], point[1], point[2], emit.i32(index)});
            };
            const Scalar reference = term(0);
            const Scalar value = weighted.at(segment).read(point, reference > -INFINITY);
            const Softmax::Merged merged = softmax.merge(earlier[0], earlier[1], reference, term(1));
            return valuesOf(
                {merged.reference, merged.sum,
                 Softmax::mergeValues(earlier[2], merged.earlierWeight, value, merged.laterWeight)});
          }));
      out.write(point,
                Softmax::scaleResult(row[2], finishRow(point.drop_back(), row[0], row[1], eq(point[3], 0))));
    });
  }

  PlanBuilder& plan;
  Emitter& emit;
  Scores scores;
  Softmax softmax;
  View out;
  std::optional<View> lse;
  std::optional<View> rowState;
  std::optional<View> sinks;
};

} // namespace

void tileNode(PlanBuilder& plan, attn::AttentionOp op) {
  const Forward forward(plan, op);
}

} // namespace samebits
