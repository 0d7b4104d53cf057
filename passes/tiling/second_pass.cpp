#include "passes/tiling/second_pass.h"

#include "ir/fp8.h"
#include "ir/lanes.h"

namespace samebits::passes {
namespace {

constexpr int wordBits = 32;

/// Sets the sign of each element of an i64 that is not finite. Adding 1 to a field of all ones carries there.
Scalar markNonFinite(Scalar bits, Type element, uint64_t lowBits, uint64_t signs) {
  if (isFnuz(element))
    return bits & (((bits & ~signs) + ~signs) ^ -1);
  const uint64_t ones = isa<mlir::Float8E4M3FNType>(element) ? lowBits : lowBits << mantissaBitsOf(element);
  return (bits & (signs - ones)) + ones;
}

Scalar holdsNonFinite(Scalar address, Scalar exists, const View& view) {
  Emitter& emit = address.emitter();
  const uint64_t everyElement = UINT64_MAX / llvm::maxUIntN(8 * view.elementBytes());
  const uint64_t signs = everyElement << (8 * view.elementBytes() - 1);
  const Scalar bytes = view.shape.back().i32() * view.elementBytes();
  const Values carries =
      emit.loop(0, bytes, sizeof(int64_t), emit.i64(0).value(), [&](Scalar offset, ValueRange soFar) {
        const Scalar bits =
            emit.emit<wave::ReadOp>(Type(emit.getI64Type()), address + offset.unsignedI64(), exists);
        return Values{emit.wrap(soFar[0]) | markNonFinite(bits, view.element, everyElement, signs)};
      });
  return ne(emit.wrap(carries[0]) & signs, 0);
}

} // namespace

SecondPass::SecondPass(Scores& scores, Scalar count, int waves)
    : scores(scores), emit(scores.plan.emit), wordsPerItem(waves > 8 ? 2 : 1) {
  if (scores.mask.exists() && !scores.mask.keyLists && count.constant() != 0)
    notes = scores.plan.allocate(emit.getI64Type(), count * wordsPerItem);
}

Scalar SecondPass::notesFor(const Target& target, const Schedule& schedule, Scalar items) {
  return schedule.drawsItems() ? minOf(items, target.computeUnits) : items;
}

Scalar SecondPass::findsNonFinite(Tiles& tiles, ValueRange sums) const {
  if (!notes)
    return emit.boolean(false);
  Value total;
  for (const Value sum : sums)
    total = tiles.reduceWithinLanes(tile::Reduction::Sum, sum, scores.plan.target.lanesPerRow, total);
  return tiles.any(tiles.map(total, [](ArrayRef<Scalar> x) { return !(absOf(x[0]) < INFINITY); }));
}

void SecondPass::note(Operand first, Scalar item, const Schedule& schedule, Scalar isNonFinite) const {
  if (!notes)
    return;
  const int waves = schedule.waves;
  Scalar writes = eq(scores.plan.lane(), 0);
  if (schedule.drawsItems()) { // A workgroup's first item has its own number.
    const Scalar workgroup = emit.emit<wave::WorkgroupOp>();
    writes = writes && (isNonFinite || eq(item, workgroup));
    item = workgroup;
  }
  item = emit.constant(emit.getI32Type(), first) + item;
  emit.when(writes, [&] {
    const Scalar wave = emit.emit<wave::ThreadOp>() / scores.plan.target.waveSize;
    // The waves of an item fill all of its words, if need be by writing twice.
    const int count = static_cast<int>(llvm::PowerOf2Ceil(waves));
    const View pieces = View::contiguous(emit.getIntegerType(64 * wordsPerItem / count),
                                         notes->addressOf(item * wordsPerItem), emit.i64(count));
    pieces.write(wave, isNonFinite);
    emit.when(wave < count - waves && emit.boolean(count > waves),
              [&] { pieces.write(wave + waves, isNonFinite); });
  });
}

Scalar SecondPass::isWanted() const {
  const int lanes = scores.plan.target.waveSize;
  const int notesPerStep = 16;
  const Scalar count = notes->shape[0].i32();
  const Values found =
      emit.loop(0, count, lanes * notesPerStep, emit.i64(0).value(), [&](Scalar first, ValueRange soFar) {
        Scalar bits = emit.wrap(soFar[0]);
        for (int step = 0; step < notesPerStep; ++step)
          bits = bits | notes->read(minOf(first + scores.plan.lane() + step * lanes, count - 1));
        return Values{bits};
      });
  return ne(ballot(ne(emit.wrap(found[0]), 0)), 0);
}

void SecondPass::launch(StringRef label, SmallVector<RowResult> results, const Schedule& schedule,
                        function_ref<void(const QueryBlock&)> redo, Operand areChecked) const {
  const TableCheck tables(scores, std::move(results));
  if (!notes)
    return tables.launch(areChecked);
  const QueryBlocks blocks(scores, schedule.ownRows(), scores.spread());
  const Scalar items = blocks.count();
  const Scalar workgroups =
      minOf(maxOf(items, ceilDiv(tables.waveCount(), schedule.waves)), mostIdleWorkgroups);
  scores.plan.dispatch(label, workgroups, schedule.waves, [&](Scalar workgroup) {
    const Scalar areSound =
        tables.run(workgroup * schedule.waves + scores.plan.wave(), workgroups.i32() * schedule.waves);
    emit.forEach(
        workgroup, choose(isWanted() && areSound, items.i32(), 0), workgroups.i32(), [&](Scalar item) {
          const QueryBlock own = blocks.at(item);
          emit.when(own.hasRows() && tables.hasSoundPages(own.block.sequence.batch), [&] { redo(own); });
        });
  });
}

NonFiniteKeys::NonFiniteKeys(const Scores& scores, const View& view, Scalar keyHead,
                             const TileClasses& classes) {
  Emitter& emit = scores.plan.emit;
  const int tile = std::abs(classes.stride);
  const int lanes = std::min(scores.plan.target.waveSize, tile);
  const Scalar lane = scores.plan.lane();
  words = emit.wrap(
      forEachLane(classes.visited, Values(tile / wordBits, emit.i32(0)), [&](Scalar bit, ValueRange soFar) {
        Values next;
        for (int first = 0; first < tile; first += lanes) {
          const RowPlace row = scores.keys.rowOf(view, classes.segment.corner.keys, keyHead,
                                                 classes.firstOf(bit) + first + lane);
          const Scalar found = ballot(holdsNonFinite(row.address, row.exists, view));
          for (int shift = 0; shift < lanes; shift += wordBits)
            next.push_back(choose(eq(lane, bit), (found >> shift).i32(), emit.wrap(soFar[next.size()])));
        }
        return next;
      }));
}

NonFiniteKeys::InTile NonFiniteKeys::inTile(Scalar bit) const {
  return {llvm::map_to_vector(
      words, [&](Scalar word) { return bit.emitter().emit<wave::UniformOp>(fromLane(word, bit)); })};
}

Scalar NonFiniteKeys::InTile::any() const {
  Scalar all = words.front();
  for (const Scalar word : llvm::drop_begin(words))
    all = all | word;
  return ne(all, 0);
}

Scalar NonFiniteKeys::InTile::has(Scalar row) const {
  Scalar word = words.front();
  for (size_t index = 1; index < words.size(); ++index)
    word = choose(row >= index * wordBits, words[index], word);
  return ne((word >> (row & (wordBits - 1))) & 1, 0);
}

} // namespace samebits::passes
