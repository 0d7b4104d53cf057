// The forward pass of attention, in two schedules with the same bits.
//
// Prefill gives a workgroup a block of queries, and has it walk the segments of the keys. Decoding gives it
// a few queries and one segment; a second kernel merges the segments. The plan picks one at each launch.

#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/epilogue.h"
#include "passes/tiling/forward_group.h"
#include "passes/tiling/nodes.h"

namespace samebits {
namespace {

/// The most rows of one key head that are decoded, in waves' worth.
constexpr int decodedWaves = 4;
/// The segments whose loads the merge has in flight together.
constexpr int segmentsPerStep = 16;

struct RowState {
  Scalar reference;
  Scalar sum;
  Scalar weighted;
};

class Forward {
public:
  Forward(PlanBuilder& plan, attn::AttentionOp op)
      : plan(plan), emit(plan.emit), scores(plan, op), softmax(scores.unit(), scores.element),
        epilogue(plan, op.getOut(), op.getLse()) {
    auto rowResult = [&](Value result) {
      return result.use_empty() ? std::nullopt
                                : std::optional(scores.queries.rowsByHead(plan.define(result)));
    };
    lse = rowResult(op.getLse());
    rowState = rowResult(op.getRowState());
    if (op.getSinks())
      sinks = plan.viewOf(op.getSinks());

    for (const Value operand : epilogue.operands())
      operands.push_back(scores.queries.byHead(AlignedRows(plan, plan.viewOf(operand), -1).copyIn().view));
    AlignedRows alignedOut(plan, plan.define(epilogue.stored()), /*rowAxis=*/-1);
    out = scores.queries.byHead(alignedOut.view);
    // The host does not know the longest of packed keys, and so cannot size a grid by it.
    const Scalar rowsPerKeyHead = scores.queries.total() * scores.group;
    const Scalar decodes =
        scores.keys.isPacked()
            ? emit.boolean(false)
            : rowsPerKeyHead <= scores.queries.count() * (decodedWaves * plan.target.rowsPerWave);
    prefill(!decodes);
    if (decodes.constant() != 0)
      decode(decodes);
    alignedOut.copyOut();
  }

private:
  /// f32 workspace with a row for each row of `out`, after the `outer` axis. The rows of `spread` heads
  /// alternate.
  View rowWorkspace(Scalar needed, Scalar outer, Scalar spread, Scalar columns) {
    const Scalar sequences = scores.queries.isPacked() ? emit.i64(1) : scores.queries.count();
    View view = plan.allocateIf(
        needed, emit.getF32Type(),
        {outer, sequences, scores.heads / spread, scores.queries.capacity() * spread, columns});
    if (scores.queries.isPacked())
      view.strides[1] = emit.i64(0);
    return view;
  }

  /// Those of `out` as it is stored, for a row of a view by head.
  Scalars storedIndices(ArrayRef<Scalar> row) const {
    return scores.queries.isPacked() ? Scalars{row[2], row[1]} : Scalars(row);
  }

  /// Writes what a row gives besides `out`, if `writes`.
  Softmax::Finished finishRow(ArrayRef<Scalar> row, Scalar reference, Scalar sum, Scalar writes) {
    const Softmax::Finished finished = softmax.finish(reference, sum, sinks ? sinks->read(row[1]) : Scalar());
    emit.when(writes, [&] {
      if (lse)
        lse->write(row, finished.lse);
      if (rowState) {
        rowState->write({row[0], row[1], row[2], emit.i32(attn::ShiftTerm)}, finished.base.shift);
        rowState->write({row[0], row[1], row[2], emit.i32(attn::LogarithmTerm)}, finished.base.offset);
      }
    });
    return finished;
  }

  /// Registers cannot hold the weighted sums of two segments, so the earlier one waits in the workspace.
  void prefill(Scalar needed) {
    const Schedule schedule = prefillSchedule(scores);
    const QueryBlocks blocks(scores, schedule.rows, scores.spread());
    constexpr int runLength = runBytes / sizeof(float);
    const View parked =
        rowWorkspace(needed && scores.keys.capacity() > schedule.sweepLength(),
                     emit.i64(scores.valueSize / runLength), scores.spread(), emit.i64(runLength))
            .permuted({1, 2, 3, 0, 4});
    plan.dispatch("prefill", choose(needed, blocks.count(), 0), schedule.waves, [&](Scalar workgroup) {
      blocks.take(workgroup, [&](const QueryBlock& own) {
        ForwardGroup group(scores, schedule, own);
        const RowTiles state = walkSegments(group, schedule, parked);
        const Values finished =
            group.forEachRow({state.reference, state.sum}, [&](auto row, auto x, Scalar exists) {
              const Softmax::Finished result = finishRow(row, x[0], x[1], exists);
              return Scalars{result.factor, result.lse};
            });
        const Value result = group.scaled(state.weighted, finished[0]);
        group.store(epilogue.exists() ? finish(own, result, finished[1]) : result, out);
      });
    });
  }

  Value finish(const QueryBlock& own, Value result, Value rowLse) {
    Tiles tiles(emit, own.count);
    const Values loaded =
        llvm::map_to_vector(operands, [&](const View& view) { return own.load(tiles, view); });
    return epilogue.apply(tiles, {result, rowLse, loaded}, own.numbers(tiles), emit.i32(0), [&](Scalar row) {
      return storedIndices(own.indicesOf(minOf(row, own.end() - 1)));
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
            const Values zeros = emit.when(hasEarlier, earlier.weighted, [&] {
              group.park(earlier.weighted, parked);
              return Values{group.empty().weighted};
            });
            // ptxas would serialise products whose accumulator comes from a branch.
            const RowTiles later =
                group.sweepSegment(classes, plan.target.hasGroups() ? group.empty().weighted : zeros[0]);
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
    const View weighted = rowWorkspace(needed, segments, emit.i64(1), out.shape.back());
    const View sums = rowWorkspace(needed, segments, emit.i64(1), emit.i64(2));
    const QueryBlocks blocks(scores, schedule.ownRows(), maxOf(scores.group, 1));
    const Scalar blockCount = blocks.count();
    auto kernel = [&](Scalar workgroup) {
      const Scalar segment = workgroup / blockCount.i32();
      blocks.take(workgroup % blockCount.i32(), [&](const QueryBlock& own) {
        ForwardGroup group(scores, schedule, own);
        const Scalar start = segment * schedule.sweepLength();
        const Values none = group.empty().values();
        const RowTiles state = RowTiles::of(emit.when(start < group.keyCount(), none, [&] {
          const TileClasses classes = group.classify(start);
          return emit.when(ne(classes.visited, 0), none,
                           [&] { return group.sweepSegment(classes, none.back()).values(); });
        }));
        group.store(state.weighted, weighted.at(segment));
        group.forEachRow({state.reference, state.sum}, [&](auto indices, auto x, Scalar exists) {
          emit.when(exists, [&] {
            for (const int term : {0, 1})
              sums.write({segment, indices[0], indices[1], indices[2], emit.i32(term)}, x[term]);
          });
          return Scalars();
        });
      });
    };
    plan.dispatch("decode", choose(needed, blockCount * segments, 0), schedule.waves, kernel,
                  schedule.paired);
    mergeSegments(needed, weighted, sums);
  }

  void mergeSegments(Scalar needed, const View& weighted, const View& sums) {
    Scalars domain(llvm::drop_begin(weighted.shape));
    domain[0] = choose(needed, domain[0], 0);
    plan.forEachPoint("merge", domain, [&](ArrayRef<Scalar> point) {
      const Scalar segments = weighted.shape[0].i32();
      auto mergeSome = [&](Scalar first, ValueRange carried) {
        SmallVector<RowState> parts;
        for (int offset = 0; offset < segmentsPerStep; ++offset) {
          const Scalar segment = first.unsignedI64() + offset;
          const Scalar exists = first + offset < segments;
          auto term = [&](int index) {
            return sums.read({segment, point[0], point[1], point[2], emit.i32(index)}, exists);
          };
          parts.push_back(
              {choose(exists, term(0), -INFINITY), term(1), weighted.at(segment).read(point, exists)});
        }
        Scalars row = emit.wrap(carried);
        for (const RowState& part : parts) {
          const Softmax::Merged merged = softmax.merge(row[0], row[1], part.reference, part.sum);
          row = {merged.reference, merged.sum,
                 Softmax::mergeValues(row[2], merged.earlierWeight, part.weighted, merged.laterWeight)};
        }
        return valuesOf(row);
      };
      const Values empty = valuesOf({emit.f32(-INFINITY), emit.f32(0), emit.f32(0)});
      const Scalars row = emit.wrap(emit.loop(0, segments, segmentsPerStep, empty, mergeSome));
      const Softmax::Finished finished = finishRow(point.drop_back(), row[0], row[1], eq(point[3], 0));
      Scalar result = Softmax::scaleResult(row[2], finished.factor);
      if (epilogue.exists()) {
        Scalars known{result, finished.lse};
        for (const View& operand : operands)
          known.push_back(operand.read(point, point[3] < operand.shape.back()));
        result = epilogue.apply(known, storedIndices(point.drop_back()), point[3]);
      }
      out.write(point, result);
    });
  }

  PlanBuilder& plan;
  Emitter& emit;
  Scores scores;
  Softmax softmax;
  Epilogue epilogue;
  SmallVector<View> operands; ///< Of the epilogue.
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
