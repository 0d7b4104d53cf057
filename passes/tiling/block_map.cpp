#include "passes/tiling/block_map.h"

#include "ir/lanes.h"
#include "passes/tiling/summary.h"

namespace samebits::passes {
namespace {

using attn::Side;
using attn::Variable;

constexpr int blocksPerWord = 32;
constexpr int blocksPerByte = 8;
/// The loads that a thread keeps in flight.
constexpr int unrolled = 8;

/// Carries values through `first` to `last`, of which there are at most `most`; 0 sets no bound. `body` may
/// see `last` several times.
Values forEachUpTo(Scalar first, Scalar last, int64_t most, Values carried,
                   function_ref<Values(Scalar, ValueRange)> body) {
  if (most == 0 || most > unrolled + 1)
    return first.emitter().loop(first, last + 1, 1, carried, body);
  for (int offset = 0; offset < most; ++offset)
    carried = body(minOf(first + offset, last), carried);
  return carried;
}

/// The most blocks that a span can meet, or 0.
int64_t blocksIn(const Span& span, int64_t size) {
  return span.maxCount == 0 ? 0 : (span.maxCount + size - 1) / size + (granule % size != 0);
}

} // namespace

BlockMap::BlockMap(const ScoreMatrix& matrix, attn::MaskOp mask, Jobs& jobs) : matrix(&matrix) {
  PlanBuilder& plan = matrix.plan;
  const Scalar one = plan.emit.i64(1);
  const bool isListed = !mask.getLists().empty();
  rowSize = isListed ? static_cast<int>(mask.getBlockSize()->front()) : granule;
  columnSize = isListed ? static_cast<int>(mask.getBlockSize()->back()) : granule;
  words = matrix.tableFor(mask, "block map", [&] {
    const Dependence dependence(mask.getKeep());
    Scalars shape{dependence.readsAny({Variable::Batch}) ? matrix.queries.count() : one,
                  dependence.readsAny({Variable::Head}) ? matrix.heads : one,
                  ceilDiv(matrix.queries.capacity(), rowSize),
                  ceilDiv(matrix.keys.capacity(), int64_t{columnSize} * blocksPerWord)};
    if (isListed)
      llvm::copy(ArrayRef(plan.viewOf(mask.getLists().front()).shape).take_front(2), shape.begin());
    words = plan.allocate(plan.emit.getI64Type(), shape);
    if (!isListed)
      shape.append({plan.emit.i64(blocksPerWord / blocksPerByte), plan.emit.i64(plan.target.waveSize)});
    jobs.push_back({shape, [*this, mask, isListed](ArrayRef<Scalar> point) {
                      isListed ? readLists(mask, point) : tabulate(mask, point);
                    }});
    return words;
  });
}

/// A thread makes one word from all the entries of its row.
void BlockMap::readLists(attn::MaskOp mask, ArrayRef<Scalar> point) const {
  PlanBuilder& plan = matrix->plan;
  Scalar word = plan.emit.i64(0);
  for (size_t list = 0; list < mask.getLists().size(); list += 2) {
    const View indices = plan.viewOf(mask.getLists()[list + 1]);
    const Scalar count = minOf(plan.viewOf(mask.getLists()[list]).read(point.drop_back()), indices.shape[3]);
    const Scalar mark = plan.emit.i64(list == 0 ? 1 : (int64_t{1} << blocksPerWord) + 1);
    word =
        plan.emit.wrap(plan.emit.loop(0, count, unrolled, word.value(), [&](Scalar first, ValueRange soFar) {
          Scalar marked = plan.emit.wrap(soFar[0]);
          for (int offset = 0; offset < unrolled; ++offset) {
            const Scalar column =
                indices.read({point[0], point[1], point[2], minOf(first + offset, count - 1)});
            marked = marked | choose(eq(column >> llvm::Log2_32(blocksPerWord), point[3]),
                                     mark << (column & (blocksPerWord - 1)), 0);
          }
          return Values{marked};
        })[0]);
  }
  words.write(point, word);
}

/// A wave makes one byte of each half of a word, with a key for each lane.
void BlockMap::tabulate(attn::MaskOp mask, ArrayRef<Scalar> point) const {
  Emitter& emit = matrix->plan.emit;
  const int lanes = matrix->plan.target.waveSize;
  ScorePlace place = matrix->cornerOf(point[0].i32(), point[1].i32());
  const Scalar firstQuery = point[2].i32() * granule;
  const Scalar endOfQueries = minOf(firstQuery + granule, place.queries.length);
  const Scalar firstKey = (point[3] * blocksPerWord + point[4] * blocksPerByte).i32() * granule;
  const int queriesPerStep = mask.getKeep().front().getOperations().size() < 128 ? unrolled : 1;
  auto lookAtKeys = [&](Scalar offset, ValueRange bytes) {
    place.key = minOf(firstKey + offset + point[5].i32(), place.keys.length - 1);
    const Values none = valuesOf({emit.boolean(false), emit.boolean(true)});
    const Scalars kept = emit.wrap(
        emit.loop(firstQuery, endOfQueries, queriesPerStep, none, [&](Scalar first, ValueRange soFar) {
          Scalars found = emit.wrap(soFar);
          for (int row = 0; row < queriesPerStep; ++row) {
            const Scalar keeps = matrix->evaluate(
                mask.getKeep(), place.movedTo(Side::Query, minOf(first + row, endOfQueries - 1)))[0];
            found = {found[0] || keeps, found[1] && keeps};
          }
          return valuesOf(found);
        }));
    Scalars next = emit.wrap(bytes);
    for (int lane = 0; lane < lanes; lane += granule) {
      const Scalar bit = 1 << (offset + lane) / granule;
      next = {next[0] | choose(ne((ballot(kept[0]) >> lane).i32(), 0), bit, 0),
              next[1] | choose(eq((ballot(!kept[1]) >> lane).i32(), 0), bit, 0)};
    }
    return valuesOf(next);
  };
  const Scalar keyCount = minOf(place.keys.length - firstKey, blocksPerByte * granule);
  const Scalars bytes = emit.wrap(emit.loop(0, keyCount, lanes, Values(2, emit.i32(0)), lookAtKeys));
  emit.when(eq(point[5], 0), [&] {
    const View halves = View::contiguous(emit.getI8Type(), words.addressOf(point.take_front(4)),
                                         {emit.i64(2), emit.i64(blocksPerWord / blocksPerByte)});
    for (const int half : {0, 1})
      halves.write({emit.i64(half), point[4]}, bytes[half]);
  });
}

Scalar BlockMap::readWord(const ScorePlace& place, Scalar row, Scalar word) const {
  const Scalar batch = choose(eq(words.shape[0].i32(), 1), 0, place.queries.batch);
  return words.read({batch, place.head % words.shape[1].i32(), row, word});
}

BlockMap::State BlockMap::at(const ScorePlace& place) const {
  const Scalar row = minOf(place.query, place.queries.length - 1) / rowSize;
  const Scalar column = minOf(maxOf(place.key, 0), place.keys.length - 1) / columnSize;
  const Scalar bits = readWord(place, row, column / blocksPerWord) >> column % blocksPerWord;
  return {ne(bits & 1, 0), ne(bits & int64_t{1} << blocksPerWord, 0)};
}

/// A tile that is no wider than a block meets two at most, which all its columns then share.
BlockMap::State BlockMap::inTile(const ScorePlace& place, Scalar first, int count) const {
  const int size = sizeOf(place.columns);
  if (size < count)
    return at(place);
  const State early = at(place.movedTo(place.columns, first));
  if (!place.sequenceOf(place.columns).origin.isSet() && size % count == 0)
    return early;
  const Scalar border = maxOf(first, 0) / size * size + size;
  const State late = at(place.movedTo(place.columns, border));
  const Scalar isEarly = place.positionOf(place.columns) < border;
  return {(isEarly && early.visited) || (!isEarly && late.visited),
          (isEarly && early.full) || (!isEarly && late.full)};
}

BlockMap::Cover BlockMap::over(const ScorePlace& place, const Box& box) const {
  Emitter& emit = matrix->plan.emit;
  const Scalar first = box.keys.first / columnSize;
  const Scalar last = box.keys.last / columnSize;
  // The bits that are set in some word, and those that are clear in some.
  auto addRow = [&](Scalar row, ValueRange before) {
    return forEachUpTo(
        first / blocksPerWord, last / blocksPerWord, blocksIn(box.keys, int64_t{columnSize} * blocksPerWord),
        before, [&](Scalar word, ValueRange soFar) {
          const Scalar ones = emit.i32(-1);
          const Scalar start = word * blocksPerWord;
          const Scalar half = ((ones << maxOf(first - start, 0)) &
                               shiftRightUnsigned(ones, maxOf(start + (blocksPerWord - 1) - last, 0)))
                                  .unsignedI64();
          const Scalar wanted = half | half << blocksPerWord;
          const Scalar bits = readWord(place, row, word) & wanted;
          return valuesOf({emit.wrap(soFar[0]) | bits, emit.wrap(soFar[1]) | (bits ^ wanted)});
        });
  };
  const Scalars found =
      emit.wrap(forEachUpTo(box.queries.first / rowSize, box.queries.last / rowSize,
                            blocksIn(box.queries, rowSize), Values(2, emit.i64(0)), addRow));
  return {{ne(found[0].i32(), 0), ne(found[0] >> blocksPerWord, 0)},
          {eq(found[1].i32(), 0), eq(found[1] >> blocksPerWord, 0)}};
}

} // namespace samebits::passes
