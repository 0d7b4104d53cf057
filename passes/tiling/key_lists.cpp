#include "passes/tiling/key_lists.h"

namespace samebits::passes {

/// The loads that a thread keeps in flight.
static constexpr int unrolled = 8;

KeyLists::KeyLists(const ScoreMatrix& matrix, attn::MaskOp mask, Jobs& jobs)
    : matrix(&matrix), block(mask.getBlockSize()->back()),
      entries(matrix.queries.byHead(matrix.plan.viewOf(mask.getKeyIndices()))) {
  PlanBuilder& plan = matrix.plan;
  const Sequences& queries = matrix.queries;
  plan.require(entries.shape[3] <= attn::maxSequenceLength / block, "a query lists at most 2^29 keys");
  kept = matrix.tableFor(mask, "kept keys", [&] {
    const Scalar heads =
        Dependence(mask.getKeep()).readsAny({attn::Variable::Head}) ? matrix.heads : entries.shape[1];
    kept = plan.allocate(plan.emit.getI32Type(),
                         {queries.isPacked() ? plan.emit.i64(1) : queries.count(), heads, queries.capacity(),
                          ceilDiv(length(), KeyList::positionsPerWord)});
    if (queries.isPacked())
      kept.strides[0] = plan.emit.i64(0);
    jobs.push_back(forEachRun(heads, [*this, mask](const ScorePlace& first) { applyMask(mask, first); }));
    return kept;
  });
}

Scalar KeyLists::sharers(Scalar group) const {
  const Scalar ofKeys = maxOf(group, 1);
  const Scalar ofList = maxOf(matrix->heads / maxOf(entries.shape[1], 1), 1);
  const Scalar fewer = minOf(ofKeys, ofList);
  return choose(eq(maxOf(ofKeys, ofList) % fewer, 0), fewer, 1);
}

ScorePlace KeyLists::listOf(ScorePlace corner, Scalar query) const {
  auto rowOf = [&](const View& view) {
    const Scalar head = corner.head / maxOf(matrix->heads / maxOf(view.shape[1], 1), 1).i32();
    return view.at(corner.queries.batch).at(head).at(corner.queries.begin + query);
  };
  corner.keys.list = KeyList{rowOf(entries), rowOf(kept), block, corner.keys.length};
  corner.keys.end = length().i32();
  corner.query = query;
  return corner;
}

Job KeyLists::forEachRun(Scalar heads, std::function<void(const ScorePlace&)> body) const {
  const Scalar one = matrix->plan.emit.i64(1);
  return {{matrix->queries.blockCount(1, one), heads, ceilDiv(length(), KeyList::positionsPerWord)},
          [*this, heads, one, body = std::move(body)](ArrayRef<Scalar> point) {
            const RowBlock query = matrix->queries.locate(point[0].i32(), 1, one);
            matrix->plan.emit.when(query.first < query.sequence.length, [&] {
              const Scalar head = point[1].i32() * (matrix->heads / maxOf(heads, 1)).i32();
              body(listOf(matrix->cornerOf(query.sequence.batch, head), query.first)
                       .movedTo(attn::Side::Key, point[2].i32() * KeyList::positionsPerWord));
            });
          }};
}

void KeyLists::applyMask(attn::MaskOp mask, const ScorePlace& first) const {
  Emitter& emit = matrix->plan.emit;
  const KeyList& list = *first.keys.list;
  const int step = mask.getKeep().front().getOperations().size() < 128 ? unrolled : 1;
  const Values word = emit.loop(
      0, emit.i32(KeyList::positionsPerWord), step, emit.i32(0).value(), [&](Scalar bit, ValueRange soFar) {
        Scalar bits = emit.wrap(soFar[0]);
        for (int offset = 0; offset < step; ++offset) {
          const ScorePlace place = first.movedTo(attn::Side::Key, first.key + bit + offset);
          const Scalar keeps = list.names(place.key) && matrix->evaluate(mask.getKeep(), place).front();
          bits = bits | choose(keeps, 1 << (bit + offset), 0);
        }
        return Values{bits};
      });
  list.kept.write(first.key / KeyList::positionsPerWord, emit.wrap(word[0]));
}

} // namespace samebits::passes
