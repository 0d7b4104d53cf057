#include "passes/tiling/forward.h"

namespace samebits::passes {
namespace {

/// The most rows of one key head that are decoded, in waves' worth, unless one query has more.
constexpr int decodedWaves = 4;
/// In a batch that is mostly prefill, each decoded sequence has workspace for at most this many queries.
constexpr int mixedQueries = 4;
/// From so many elements on, the merge is bound by its threads' number rather than by their waits.
constexpr int manyElements = 1 << 16;

struct RowState {
  Scalar reference;
  Scalar sum;
  Scalars weighted;
};

/// The sums of the widest values cost more to write and merge than segments gain, once equal blocks of rows
/// fill the card by themselves.
Scalar isBetterWhole(const Scores& scores, const Schedule& schedule) {
  if (!schedule.splitsValue || !scores.keys.isDense() || scores.mask.exists())
    return scores.plan.emit.boolean(false);
  const Scalar blocks = QueryBlocks(scores, schedule.ownRows(), scores.spread()).count();
  return blocks * 6 >= roundUp(blocks, scores.plan.target.computeUnits) * 5;
}

/// The host does not know the lengths of packed queries, only their average.
Scalar longestDecoded(const Scores& scores, const Schedule& schedule) {
  const Sequences& queries = scores.queries;
  const Scalar group = maxOf(scores.group, 1);
  Scalar most = maxOf(decodedWaves * scores.plan.target.rowsPerWave / group, 1);
  if (scores.mask.origins.varyByRow())
    most = minOf(most, 1);
  if (!queries.isPacked())
    return choose(queries.capacity() <= most && !isBetterWhole(scores, schedule), queries.capacity(), 0);
  const Scalar average = ceilDiv(queries.total(), maxOf(queries.count(), 1));
  // If all sequences seem to be of one length, one wave's rows may do, which is fastest.
  const Scalar rows = choose(eq(average * queries.count(), queries.total()),
                             scores.plan.emit.i64(scores.plan.target.rowsPerWave), schedule.ownRows());
  const Scalar inOneBlock = maxOf(rows / group, 1);
  const Scalar wanted = choose(average <= most, maxOf(average, inOneBlock), minOf(inOneBlock, mixedQueries));
  // With no more keys than queries, no sequence has earlier keys, and so none has many for its few queries.
  return choose(scores.keys.total() > queries.total(), minOf(minOf(wanted, most), queries.total()), 0);
}

Scalar needsMerge(const Forward& forward) {
  const Scores& scores = forward.scores;
  if (!scores.keys.isDense() || scores.mask.origins.exist() || forward.epilogue.exists())
    return scores.plan.emit.i64(1);
  return ne(TileIterator::segmentsIn(scores, scores.keys.capacity()), 1).i64();
}

} // namespace

Decoding::Decoding(Forward& forward)
    : forward(forward), scores(forward.scores), emit(scores.plan.emit), usual(decodeSchedule(scores)),
      longest(longestDecoded(scores, usual)), merges(needsMerge(forward)),
      itemsPerSlot(blocksFor(usual).countInSequence()), list(scores, longest, itemsPerSlot) {}

QueryBlocks Decoding::blocksFor(const Schedule& schedule) const {
  return {scores, Sequences::dense(scores.queries.count(), longest), schedule.ownRows(),
          maxOf(scores.group, 1)};
}

void Decoding::launch(const SecondPass& secondPass) {
  if (longest.constant() == 0)
    return;
  PlanBuilder& plan = scores.plan;
  auto workspace = [&](Scalar columns) {
    return plan.allocateIf(ne(merges, 0), emit.getF32Type(),
                           {list.slotCount(), scores.heads, longest, columns});
  };
  weighted = workspace(forward.out.shape.back());
  sums = workspace(emit.i64(2));
  // A schedule with fewer rows is taken only where they hold all, so the items are the same.
  for (const Choice& choice : decodeChoices(scores, longest * scores.group)) {
    const QueryBlocks blocks = blocksFor(choice.schedule);
    plan.forWork("decode", choose(choice.isTaken, items(), 0), choice.schedule, [&](Scalar item) {
      const SegmentList::Entry entry = list.at(item / itemsPerSlot.i32());
      const QueryBlock own = blocks.at(blocks.firstOf(entry.batch) + item % itemsPerSlot.i32());
      const Scalar isOurs = entry.exists && own.hasRows() && takes(own.corner.queries) &&
                            entry.segment < TileIterator::segmentsIn(scores, own.corner.keys.length);
      const Values isNonFinite = emit.when(isOurs, emit.boolean(false).value(), [&] {
        return Values{sweep(choice.schedule, own, entry.segment, secondPass)};
      });
      secondPass.note(0, item, choice.schedule, emit.wrap(isNonFinite[0]));
    });
  }
  if (merges.constant() == 0)
    return;
  const Scalar isWide =
      productOf(emit, ArrayRef(weighted.shape).drop_front()) * scores.queries.count() >= manyElements;
  launchMerge(!isWide, {.columns = 1, .segments = 16});
  launchMerge(isWide, {.columns = 4, .segments = 2});
}

void Decoding::launchMerge(Scalar needed, MergeStep step) {
  Scalars threads = weighted.shape;
  threads.front() = choose(needed && ne(merges, 0), scores.queries.count(), 0);
  threads.back() = threads.back() / step.columns; // Rows are padded to whole vectors.
  scores.plan.forEachPoint("merge", threads, [&](ArrayRef<Scalar> point) {
    const ScorePlace corner = scores.cornerOf(point[0].i32(), point[1].i32());
    emit.when(takes(corner.queries) && point[2] < corner.queries.length, [&] { merge(point, corner, step); });
  });
}

Scalar Decoding::sweep(const Schedule& schedule, const QueryBlock& own, Scalar number,
                       const SecondPass& secondPass) {
  const Scalar isSpoilt = checksPages()
                              ? TableCheck(scores, {})
                                    .findsBadPage(own.corner.keys.batch, number,
                                                  TileIterator::segmentsIn(scores, own.corner.keys.length))
                              : emit.boolean(false);
  ForwardGroup group(scores, schedule, own);
  const RowTiles state = group.segmentAlone(number);
  emit.when(eq(merges, 0), [&] { forward.finishRows(group, state); });
  emit.when(ne(merges, 0), [&] { saveSegment(group, own.corner.queries, number, state, isSpoilt); });
  return group.findsNonFinite(secondPass, state.weighted);
}

void Decoding::saveSegment(ForwardGroup& group, const Sequence& queries, Scalar number, const RowTiles& state,
                           Scalar isSpoilt) {
  // A row's indices count from the start of a packed tensor, and these from that of its sequence.
  auto ownPart = [&](const View& whole) {
    View part = whole.at(list.firstSlotOf(queries.batch) + number).repeated(scores.queries.count());
    part.address = part.address - queries.begin * (part.strides[2] * part.elementBytes());
    return part;
  };
  group.save(state, ownPart(weighted), ownPart(sums), isSpoilt);
}

void Decoding::merge(ArrayRef<Scalar> point, const ScorePlace& corner, MergeStep step) {
  const Scalar count = TileIterator::segmentsIn(scores, corner.keys.length);
  const Scalar firstSlot = list.firstSlotOf(point[0].i32());
  const Scalars columns = llvm::map_to_vector(llvm::seq(step.columns), [&](int number) {
    return point[3] + number * (weighted.shape.back() / step.columns);
  });
  auto mergeSome = [&](Scalar first, ValueRange carried) {
    SmallVector<RowState> parts;
    for (int offset = 0; offset < step.segments; ++offset) {
      // Reading the last segment again costs less than guarding each read.
      const Scalar slot = (firstSlot + minOf(first + offset, count - 1)).unsignedI64();
      auto term = [&](const View& view, float missing, Scalar column) {
        return choose(first + offset < count, view.read({slot, point[1], point[2], column}), missing);
      };
      parts.push_back({term(sums, -INFINITY, emit.i32(0)), term(sums, 0, emit.i32(1)),
                       llvm::map_to_vector(columns, std::bind_front(term, weighted, 0))});
    }
    Scalars row = emit.wrap(carried);
    for (const RowState& part : parts) {
      const Softmax::Merged merged = scores.softmax.merge(row[0], row[1], part.reference, part.sum);
      row[0] = merged.reference;
      row[1] = merged.sum;
      for (auto [earlier, later] : llvm::zip_equal(llvm::drop_begin(row, 2), part.weighted))
        earlier = Softmax::mergeValues(earlier, merged.earlierWeight, later, merged.laterWeight);
    }
    return valuesOf(row);
  };
  Values empty(2 + step.columns, emit.f32(0));
  empty.front() = emit.f32(-INFINITY);
  Scalars row = emit.wrap(emit.loop(0, count, step.segments, empty, mergeSome));
  if (checksPages())
    row[1] = choose(TableCheck(scores, {}).findsBadLength(corner.keys.batch), NAN, row[1]);
  const Scalars stored{point[0], point[1], corner.queries.begin + point[2]};
  const Softmax::Finished finished = forward.finishRow(stored, row[0], row[1], eq(point[3], 0));
  for (auto [column, sum] : llvm::zip_equal(columns, llvm::drop_begin(row, 2))) {
    Scalar result = Softmax::scaleResult(sum, finished.factor);
    if (forward.epilogue.exists()) {
      Scalars known{result, finished.lse};
      for (const View& operand : forward.operands)
        known.push_back(operand.read({point[0], point[1], point[2], column}, column < operand.shape.back()));
      result = forward.epilogue.apply(known, point.drop_back(), column);
    }
    forward.out.write({stored[0], stored[1], stored[2], column}, result);
  }
}

} // namespace samebits::passes
