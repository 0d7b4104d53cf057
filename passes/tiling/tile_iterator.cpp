#include "passes/tiling/tile_iterator.h"

#include "ir/lanes.h"

namespace samebits::passes {

using attn::Side;

Span OwnRows::spanOf(Scalar first, int rows) const {
  const int64_t heads = spread.constant().value_or(1);
  const int positions = static_cast<int>(llvm::divideCeil(rows, heads));
  const bool isAligned = !startsAnywhere && spread.constant() && llvm::isPowerOf2_64(heads * rows);
  return {minOf(first, end() - 1) / spread, (minOf(first + rows, end()) - 1) / spread,
          positions + (isAligned ? 0 : granule)};
}

/// The segments of one origin, laid end to end along a line: first those before the origin, if they count.
class TileIterator::Pass {
public:
  /// `origin` may be unset.
  Pass(const TileIterator& tiles, Scalar origin, Scalar isMixed)
      : corner(tiles.own.corner), isMixed(isMixed) {
    Sequence& columns = corner.sequenceOf(corner.columns);
    extent = columns.end;
    if (!origin.isSet())
      return;
    const Origins& origins = tiles.scores.mask.origins;
    const int length = tiles.schedule.sweepLength();
    const bool walksKeys = corner.columns == Side::Key;
    columns.origin = first = origin;
    columns.startsEarly = walksKeys && origins.mayBeNegative();
    if (columns.startsEarly)
      first = -(-origin % length);
    const bool hasLead = !walksKeys || !(origins.encloseKeys() || columns.startsEarly);
    lead = hasLead ? roundUp(origin, length) : tiles.emit.i32(0);
    extent = choose(columns.length > 0, lead + columns.length - first, 0);
  }

  Segment at(Scalar distance) const {
    Segment segment{corner, distance, isMixed, rows};
    if (!first.isSet())
      return segment;
    const Scalar isLead = lead.constant() == 0 ? distance.emitter().boolean(false) : distance < lead;
    Sequence& columns = segment.corner.sequenceOf(corner.columns);
    columns.end = choose(isLead, columns.origin, columns.length);
    segment.start = choose(isLead, distance, distance - lead + first);
    return segment;
  }

  ScorePlace corner;
  Scalar extent; ///< Of the line.
  Span rows;

private:
  Scalar isMixed;
  Scalar lead;  ///< The part of the line that is before the origin.
  Scalar first; ///< The position that the rest of it starts at.
};

TileIterator::TileIterator(const Scores& scores, const OwnRows& own, const Schedule& schedule)
    : scores(scores), emit(scores.plan.emit), own(own), schedule(schedule) {}

Scalar TileIterator::segmentsIn(const Scores& scores, Scalar keyCount) {
  return ceilDiv(keyCount, scores.numerics.keySegment) + (scores.mask.origins.exist() ? 1 : 0);
}

Scalar TileIterator::firstJudged() const {
  return judgedRows() > own.count ? own.block.first & -judgedRows() : own.block.first;
}

Scalar TileIterator::originAt(Scalar position) const {
  return scores.mask.origins.of(own.corner.movedTo(otherThan(own.corner.columns), position));
}

Scalars TileIterator::originsOfRows(int behind) const {
  const Span span = own.spanOf(own.block.first, own.count);
  Scalars origins;
  for (int offset = 0; offset < std::min(own.count, span.maxCount); offset += scores.plan.target.waveSize)
    origins.push_back(
        originAt(minOf(span.first + maxOf(scores.plan.lane() + (offset - behind), 0), span.last)));
  return origins;
}

Span TileIterator::rowsWithOrigin(Scalar origin) const {
  const Span all = own.spanOf(own.block.first, own.count);
  Span found{all.last, all.first};
  for (auto [index, origins] : llvm::enumerate(originsOfRows(0))) {
    const Scalar hits = ballot(eq(origins, origin));
    const Scalar start = all.first + index * scores.plan.target.waveSize;
    found.first = choose(ne(hits, 0), minOf(found.first, start + firstLaneOf(hits)), found.first);
    found.last = choose(ne(hits, 0), minOf(start + lastLaneOf(hits), all.last), found.last);
  }
  return found;
}

/// Where a walk by keys with long steps fills both files of registers, one more branch makes the toolchain
/// copy each tile.
bool TileIterator::usesPlainPart() const {
  return scores.mask.hasPlainPart() && !(own.corner.columns == Side::Query && schedule.tile > columnStep &&
                                         scores.plan.target.hasAccumulatorRegisters);
}

Value TileIterator::applyMask(const TileClasses& classes, Scalar bit, Scalar first, int count, Value tile,
                              KeepOnly keepOnly) const {
  const Mask& mask = scores.mask;
  // Only a mixed segment has tiles that are cut and full.
  Scalar isPartial = mask.origins.varyByRow() ? classes.isPartial(bit) : emit.boolean(true);
  if (usesPlainPart()) {
    const Scalar isPlain = ne((classes.plain >> bit) & 1, 0);
    tile = emit.when(isPartial && isPlain, tile, [&] {
      return Values{keepOnly(tile, [&](const ScorePlace& place) { return mask.plainPartKeeps(place); })};
    })[0];
    isPartial = isPartial && !isPlain;
  }
  return emit.when(isPartial, tile, [&] {
    return Values{keepOnly(tile, [&](const ScorePlace& place) { return mask.keeps(place, first, count); })};
  })[0];
}

Scalar TileIterator::takesPart(const Segment& segment, const ScorePlace& place) const {
  if (!scores.mask.origins.varyByRow() || !segment.corner.sequenceOf(place.columns).origin.isSet())
    return emit.boolean(true);
  const Side side = otherThan(place.columns);
  return eq(originAt(minOf(place.positionOf(side), place.sequenceOf(side).length - 1)),
            segment.corner.sequenceOf(place.columns).origin);
}

Values TileIterator::visitSegment(Scalar number, ValueRange otherwise, Visit visit) const {
  const Pass pass(*this,
                  scores.mask.origins.exist() ? emit.emit<wave::UniformOp>(originAt(emit.i32(0))) : Scalar(),
                  emit.boolean(false));
  const Scalar distance = number * schedule.sweepLength();
  return emit.when(distance < pass.extent, otherwise, [&] { return visit(pass.at(distance), otherwise); });
}

Values TileIterator::forEachSegment(Scalar headCount, ValueRange inits, Visit visit) const {
  const Origins& origins = scores.mask.origins;
  if (!origins.varyByRow()) {
    const Scalar origin = origins.exist() ? emit.emit<wave::UniformOp>(originAt(emit.i32(0))) : Scalar();
    return forEachSegmentOf(Pass(*this, origin, emit.boolean(false)), headCount, inits, visit);
  }
  // There are no more origins than runs of equal ones. Each pass takes the least that is still to come.
  Scalar runs = emit.i32(1);
  for (auto [origin, previous] : llvm::zip_equal(originsOfRows(0), originsOfRows(1)))
    runs = runs + countLanes(ballot(ne(origin, previous)));
  Values carried(inits);
  carried.push_back(emit.i32(INT32_MIN));
  carried = emit.loop(0, runs, 1, carried, [&](Scalar, ValueRange soFar) {
    Scalar least = emit.i32(INT32_MAX);
    for (const Scalar origin : originsOfRows(0))
      least = minOf(least, choose(origin > emit.wrap(soFar.back()), origin, INT32_MAX));
    least = leastOfLanes(least, scores.plan.target.waveSize);
    Pass pass(*this, least, runs > 1);
    pass.rows = rowsWithOrigin(least);
    pass.extent = choose(eq(least, INT32_MAX), 0, pass.extent);
    Values next = forEachSegmentOf(pass, headCount, soFar.drop_back(), visit);
    next.push_back(least);
    return next;
  });
  carried.pop_back();
  return carried;
}

/// Classifying a segment takes some hundred cycles, and waits for memory if the mask has tables. In a long
/// row each lane first tests a whole run of segments. Squares must have no test but their own.
Values TileIterator::forEachSegmentOf(const Pass& pass, Scalar headCount, ValueRange inits,
                                      Visit visit) const {
  const int length = schedule.sweepLength();
  if (!scores.mask.exists() || schedule.judgesSquares)
    return emit.loop(0, pass.extent, length, inits,
                     [&](Scalar distance, ValueRange carried) { return visit(pass.at(distance), carried); });
  const int lanes = scores.plan.target.waveSize;
  const Scalar runBits =
      maxOf(32 - emit.emit<math::CountLeadingZerosOp>(maxOf(pass.extent - 1, 1)) - llvm::Log2_32(lanes),
            llvm::Log2_32(length));
  const int shortSegments = scores.mask.hasBlockMap() ? 2 : 1;
  const Scalar isLong = pass.extent > (scores.mask.hasTables() ? shortSegments : 4) * length;
  const Scalar occupied = emit.wrap(emit.when(isLong, emit.i64(-1).value(), [&] {
    const Scalar lane = minOf(scores.plan.lane(), (pass.extent - 1) >> runBits);
    const Segment last = pass.at(minOf((lane + 1) << runBits, pass.extent) - 1);
    const Scalar first = maxOf(pass.at(lane << runBits).start, 0);
    const Span columns{first, minOf(last.start, last.corner.sequenceOf(last.corner.columns).end - 1)};
    Span rows = own.spanOf(firstJudged(), judgedRows());
    rows.maxCount = 0;
    return Values{ballot(testInHeads(pass.corner, headCount, Box::of(pass.corner, rows, columns)).mayKeep)};
  })[0]);
  return emit.loop(0, pass.extent, length, inits, [&](Scalar distance, ValueRange carried) {
    return emit.when(ne((occupied >> (distance >> runBits)) & 1, 0), carried,
                     [&] { return visit(pass.at(distance), carried); });
  });
}

Mask::Verdict TileIterator::testInHeads(const ScorePlace& place, Scalar headCount, const Box& box) const {
  if (!scores.mask.variesByHead() || headCount.constant() == 1)
    return scores.mask.test(place, box);
  const Values none = valuesOf({emit.boolean(false), emit.boolean(true), emit.boolean(true)});
  const Scalars found = emit.wrap(emit.loop(0, headCount, 1, none, [&](Scalar member, ValueRange soFar) {
    ScorePlace inHead = place;
    inHead.head = place.head + member;
    const Mask::Verdict verdict = scores.mask.test(inHead, box);
    return valuesOf({emit.wrap(soFar[0]) || verdict.mayKeep, emit.wrap(soFar[1]) && verdict.keepsAll,
                     emit.wrap(soFar[2]) && verdict.isPlain});
  }));
  return {found[0], found[1], found[2]};
}

TileClasses TileIterator::classify(const Segment& segment, TileOrder order) const {
  const Target& target = scores.plan.target;
  const ScorePlace& place = segment.corner;
  const Sequence& columns = place.sequenceOf(place.columns);
  TileClasses classes{.segment = segment, .start = segment.start, .stride = schedule.tile};
  if (order == TileOrder::Descending) {
    classes.start = segment.start + (schedule.sweepLength() - schedule.tile);
    classes.stride = -schedule.tile;
  }
  const Scalar lane = scores.plan.lane();
  Scalar exists = lane < schedule.sweepTiles && classes.firstOf(lane) < columns.end;
  if (columns.startsEarly)
    exists = exists && classes.firstOf(lane) > -schedule.tile;
  auto inside = [&](Scalar position) { return columns.startsEarly ? maxOf(position, 0) : position; };
  // A lane without a tile tests the first positions, so that all its reads are in range.
  Scalar first = choose(exists, classes.firstOf(lane), inside(segment.start));
  const int width = schedule.judgesSquares ? judgedRows() : schedule.tile;
  if (schedule.judgesSquares)
    first = first & -width;
  const Span span{inside(first), minOf(first + width, columns.end) - 1,
                  width + (columns.origin.isSet() ? granule : 0)};
  auto test = [&](Scalar firstRow, int rows) {
    Span positions = own.spanOf(firstRow, rows);
    if (segment.rows.first.isSet())
      for (Scalar* end : {&positions.first, &positions.last})
        *end = minOf(maxOf(*end, segment.rows.first), segment.rows.last);
    return testInHeads(place, own.spread, Box::of(place, positions, span));
  };

  Mask::Verdict verdict = test(firstJudged(), judgedRows());
  // All waves visit a tile, but those that multiply together may find it full for their own rows.
  if (const int rows = target.rowsPerWave * target.wavesPerProduct;
      judgedRows() > rows * own.spread.constant().value_or(1) && !schedule.judgesSquares) {
    const Mask::Verdict inWave =
        test(own.block.first + scores.plan.wave() / target.wavesPerProduct * rows, rows);
    verdict = {verdict.mayKeep, inWave.keepsAll, inWave.isPlain};
  }
  if (usesPlainPart())
    classes.plain = ballot(verdict.isPlain);
  classes.visited = ballot(exists && verdict.mayKeep);
  Scalar isWhole = first + width <= columns.end;
  if (columns.startsEarly)
    isWhole = isWhole && first >= 0;
  classes.full = ballot(verdict.keepsAll && isWhole);
  return classes;
}

} // namespace samebits::passes
