#include "passes/tiling/query_parts.h"

#include "ir/wave.h"

namespace samebits::passes {

static constexpr int runLength = runBytes / sizeof(float);

QueryParts::QueryParts(const Scores& scores, int rows, ArrayRef<int> widths, Scalar blocks, int slices,
                       Scalar maySplit)
    : scores(scores), emit(scores.plan.emit), widths(widths), blockCount(blocks) {
  const Scalar most = mostIn(scores);
  const int64_t partBytes = int64_t{sizeof(float)} * slices * llvm::sum_of(widths) * rows;
  // Each factor is bounded, so that the product cannot overflow.
  const Scalar bytes = minOf(blocks, 1 << 20) * minOf(most, 1 << 20) * partBytes;
  shareCount = choose(maySplit && gainsFromSplitParts(scores, blocks, bytes), maxOf(most, 1), 1);
  saved = scores.plan.allocateIf(most > 1, emit.getF32Type(),
                                 {blocks * shareCount, emit.i64(slices),
                                  emit.i64(llvm::sum_of(widths) / runLength), emit.i64(rows),
                                  emit.i64(runLength)});
}

Scalar QueryParts::mostIn(const Scores& scores) {
  const Scalar sweeps = ceilDiv(scores.queries.capacity(), scores.numerics.querySegment) * scores.group;
  return choose(scores.group > 1, ceilDiv(sweeps, scores.numerics.sweepsInPart), 1);
}

/// Under a causal mask, a part has the most work for the blocks that lie furthest before its queries.
Scalar QueryParts::itemAt(Scalar rank) const {
  const Scalar blocks = blockCount.i32();
  const Scalar shares = shareCount.i32();
  const Scalar fromLast = rank % shares;
  return fromLast * blocks + (rank / shares + blocks - blocks * fromLast / shares) % blocks;
}

Scalar QueryParts::shareOf(Scalar item) const {
  return choose(shareCount > 1, shareCount - 1, -1).i32() - item / blockCount.i32();
}

/// All that precedes the origin joins the first part. A head without a group has only that part: its keys
/// have blocks enough, and under a sparse mask a part would be a few tiles.
Scalar QueryParts::sweepsBefore(const Segment& segment) const {
  const Scalar origin = segment.corner.queries.origin;
  const Scalar distance = origin.isSet() ? segment.start - origin : segment.start;
  const Scalar group = scores.group.i32();
  return choose(distance < 0 || eq(group, 1), -attn::maxSequenceLength,
                distance / scores.numerics.querySegment * group);
}

std::pair<Scalar, Scalar> QueryParts::membersOf(Scalar share, const Segment& segment) const {
  const int sweeps = scores.numerics.sweepsInPart;
  const Scalar first = share * sweeps - sweepsBefore(segment);
  const Scalar group = scores.group.i32();
  return {choose(share > 0, maxOf(first, 0), 0), choose(share >= 0, minOf(first + sweeps, group), group)};
}

RowPlace QueryParts::rowIn(const Place& place, size_t sum, Scalar row, int column, Scalar exists) const {
  const Scalar firstRun = emit.i32((llvm::sum_of(ArrayRef(widths).take_front(sum)) + column) / runLength);
  return {saved.addressOf({place.item, place.slice, firstRun, row}), exists,
          saved.strides[2] * saved.elementBytes()};
}

void QueryParts::save(const Place& place, size_t sum, Value tile) const {
  place.tiles.store(tile, emit.getF32Type(), emit.i32(widths[sum]),
                    [&](Scalar row) { return rowIn(place, sum, row, 0, emit.boolean(true)); });
}

Value QueryParts::addSaved(const Place& place, size_t sum, Scalar exists, Value tile) const {
  const int widest = llvm::sum_of(widths) > 256 ? 64 : 128;
  return place.tiles.inChunks(tile, widest, [&](Value chunk, int first) {
    const int columns = tile::typeOf(chunk).getColumns();
    const Value other = place.tiles.load(emit.getF32Type(), columns, emit.i32(columns),
                                         [&](Scalar row) { return rowIn(place, sum, row, first, exists); });
    return place.tiles.map({other, chunk}, [](ArrayRef<Scalar> x) { return x[0] + x[1]; });
  });
}

// After the sums comes one number, since registers are scarce: twice the part that they belong to, and 1 more
// if an earlier part is saved.
Values QueryParts::start(ValueRange zeros) const {
  Values carried(zeros);
  carried.push_back(emit.i32(-2));
  return carried;
}

Values QueryParts::visit(const Place& place, const Segment& inHead, ValueRange carried,
                         function_ref<Values(ValueRange)> sweep) const {
  const Scalar part =
      maxOf(sweepsBefore(inHead) + inHead.corner.head % scores.group.i32(), 0) / scores.numerics.sweepsInPart;
  const Scalar last = emit.wrap(carried.back()) >> 1;
  const Scalar isNew = last >= 0 && ne(last, part);
  const Scalar hasEarlier = ne(emit.wrap(carried.back()) & 1, 0);
  Values sums = emit.when(isNew, carried.drop_back(), [&] {
    for (const size_t sum : llvm::seq(widths.size()))
      save(place, sum, addSaved(place, sum, hasEarlier, carried[sum]));
    return llvm::map_to_vector(widths, [&](int width) { return place.tiles.zeros(width); });
  });
  // ptxas would serialise products whose accumulator comes from a branch.
  if (scores.plan.target.multipliesAsynchronously)
    for (auto [sum, before] : llvm::zip(sums, carried))
      sum = place.tiles.map(before, [&](ArrayRef<Scalar> x) { return choose(isNew, 0, x[0]); });
  const Scalar state = emit.emit<wave::UniformOp>(part * 2 + (hasEarlier || isNew).i32());
  Values next = sweep(sums);
  next.push_back(state);
  return next;
}

void QueryParts::finish(const Place& place, Scalar share, ValueRange carried, Store store) const {
  const Scalar hasEarlier = ne(emit.wrap(carried.back()) & 1, 0);
  for (const size_t sum : llvm::seq(widths.size())) {
    emit.when(share >= 0, [&] { save(place, sum, carried[sum]); });
    emit.when(share < 0, [&] { store(sum, addSaved(place, sum, hasEarlier, carried[sum])); });
  }
}

void QueryParts::gather(const Place& place, Store store) const {
  for (const size_t sum : llvm::seq(widths.size()))
    store(sum, emit.loop(0, shareCount.i32(), 1, place.tiles.zeros(widths[sum]),
                         [&](Scalar share, ValueRange soFar) {
                           return Values{addSaved(
                               {place.tiles, place.item + (shareCount.i32() - 1 - share) * blockCount.i32(),
                                place.slice},
                               sum, emit.boolean(true), soFar[0])};
                         })[0]);
}

} // namespace samebits::passes
