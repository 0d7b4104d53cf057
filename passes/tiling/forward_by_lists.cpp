// The forward pass where each query lists its keys. A workgroup's rows are the heads of one query, and it
// sweeps one segment of that query's list, as decoding sweeps a segment of a sequence. There is no other
// schedule, so a prefill and a decoded token cannot differ.

#include "passes/tiling/forward.h"

namespace samebits::passes {
namespace {

/// The columns that a thread of the merge takes, which share its work on the row.
constexpr int columnsPerThread = 8;

class ListedForward {
public:
  explicit ListedForward(Forward& forward)
      : forward(forward), scores(forward.scores), plan(scores.plan), emit(plan.emit),
        segments(maxOf(TileIterator::segmentsIn(scores, scores.mask.keyLists->length()), 1)),
        weighted(workspace(forward.out.shape.back())), sums(workspace(emit.i64(2))) {}

  void launch() {
    for (const Choice& choice : decodeChoices(scores, scores.spread())) {
      const QueryBlocks blocks(scores, choice.schedule.ownRows(), scores.spread());
      plan.forWork("sweep_lists", choose(choice.isTaken, blocks.count() * segments, 0), choice.schedule,
                   [&](Scalar item) {
                     const QueryBlock own = blocks.at(item / segments.i32());
                     emit.when(own.hasRows(), [&] { sweep(choice.schedule, own, item % segments.i32()); });
                   });
    }
    const Scalar one = emit.i64(1);
    const Scalar queries = choose(segments > 1, scores.queries.blockCount(1, one), 0);
    const Scalar threads = ceilDiv(forward.out.shape.back(), columnsPerThread);
    if (segments.constant() != 1)
      plan.forEachPoint("merge", {queries, scores.heads, threads}, [&](ArrayRef<Scalar> point) {
        const RowBlock query = scores.queries.locate(point[0].i32(), 1, one);
        emit.when(query.first < query.sequence.length, [&] {
          merge(Sequences::indicesOf(query.sequence, point[1].i32(), query.first), point[2], threads);
        });
      });
    TableCheck(scores, forward.results()).launch();
  }

private:
  /// As [segment, batch, head, query, column]. A list of one segment needs none.
  View workspace(Scalar columns) {
    const Sequences& queries = scores.queries;
    View view = plan.allocateIf(segments > 1, emit.getF32Type(),
                                {segments, queries.isPacked() ? emit.i64(1) : queries.count(), scores.heads,
                                 queries.capacity(), columns});
    if (queries.isPacked())
      view.strides[1] = emit.i64(0);
    return view;
  }

  void sweep(const Schedule& schedule, const QueryBlock& own, Scalar number) {
    ForwardGroup group(scores, schedule, own);
    const RowTiles state = group.segmentAlone(number);
    emit.when(eq(segments, 1), [&] { forward.finishRows(group, state); });
    emit.when(segments > 1,
              [&] { group.save(state, weighted.at(number), sums.at(number), emit.boolean(false)); });
  }

  /// Takes every `step`-th column from `first` on.
  void merge(ArrayRef<Scalar> row, Scalar first, Scalar step) {
    const Scalar width = forward.out.shape.back();
    auto element = [&](Scalar column) { return Scalars{row[0], row[1], row[2], column}; };
    Values state(2 + columnsPerThread, emit.f32(0));
    state[0] = emit.f32(-INFINITY);
    state = emit.loop(0, segments, 1, state, [&](Scalar number, ValueRange soFar) {
      const Scalars earlier = emit.wrap(soFar);
      auto term = [&](int index) { return sums.at(number).read(element(emit.i32(index))); };
      const Softmax::Merged merged = scores.softmax.merge(earlier[0], earlier[1], term(0), term(1));
      Scalars next{merged.reference, merged.sum};
      for (int i = 0; i < columnsPerThread; ++i)
        next.push_back(Softmax::mergeValues(
            earlier[2 + i], merged.earlierWeight,
            weighted.at(number).read(element(minOf(first + step * i, width - 1))), merged.laterWeight));
      return valuesOf(next);
    });
    const Scalars merged = emit.wrap(state);
    const Scalar factor = forward.finishRow(row, merged[0], merged[1], eq(first, 0)).factor;
    for (int i = 0; i < columnsPerThread; ++i)
      emit.when(first + step * i < width, [&] {
        forward.out.write(element(first + step * i), Softmax::scaleResult(merged[2 + i], factor));
      });
  }

  Forward& forward;
  Scores& scores;
  PlanBuilder& plan;
  Emitter& emit;
  Scalar segments;
  View weighted;
  View sums;
};

} // namespace

void launchByLists(Forward& forward) {
  ListedForward(forward).launch();
}

} // namespace samebits::passes
