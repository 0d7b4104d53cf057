#include "passes/tiling/sequences.h"

#include "passes/tiling/tensor_map.h"

namespace samebits::passes {

static Scalar clamp(Scalar x, Operand low, Operand high) {
  return minOf(maxOf(x, low), high);
}

Sequences Sequences::dense(Scalar count, Scalar length) {
  Sequences sequences;
  sequences.sequenceCount = count;
  sequences.positions = length;
  return sequences;
}

Sequences Sequences::packed(const View& offsets, Scalar total) {
  Sequences sequences = dense(maxOf(offsets.shape[0] - 1, 0), total);
  sequences.offsets = offsets;
  return sequences;
}

Sequences Sequences::paged(const View& table, const View& lengths, const View& pool) {
  Sequences sequences = dense(table.shape[0], table.shape[1] * pool.shape[1]);
  sequences.table = table;
  sequences.lengths = lengths;
  return sequences;
}

int Sequences::positionAxis() const {
  if (isDense())
    return 2;
  return isPacked() ? 0 : 1;
}

View Sequences::byHead(const View& stored) const {
  if (!isDense())
    return (isPacked() ? stored.repeated(count()) : stored).permuted({0, 2, 1, 3});
  View view = stored;
  view.strides[0] = choose(eq(stored.shape[0], 1), 0, stored.strides[0]);
  return view;
}

View Sequences::rowsByHead(const View& stored) const {
  return isPacked() ? stored.repeated(count()) : stored;
}

Sequence Sequences::at(Scalar batch) const {
  Scalar begin = batch.emitter().i32(0);
  Scalar length = positions.i32();
  if (offsets) {
    begin = clamp(offsets->read(batch).i32(), 0, length);
    length = clamp(offsets->read(batch + 1).i32(), begin, length) - begin;
  } else if (lengths) {
    length = clamp(lengths->read(batch).i32(), 0, length);
  }
  return {batch, begin, length, length};
}

Scalars Sequences::indicesOf(const Sequence& sequence, Scalar head, Scalar position) {
  return {sequence.batch, head, sequence.begin + position};
}

RowPlace Sequences::rowOf(const View& view, const Sequence& sequence, Scalar head, Scalar position) const {
  // A masked key of a list is read as zeros, so whatever it holds reaches no product.
  const Scalar isUsed = sequence.list ? sequence.list->keeps(position) : sequence.holds(position);
  if (sequence.list)
    position = sequence.list->keyAt(position);
  if (!table)
    return {view.addressOf(indicesOf(sequence, head, position)), isUsed};
  const Scalar pageSize = view.shape[2].i32();
  const Scalar entry = position / pageSize;
  const Scalar page = table->read({sequence.batch, entry}, isUsed);
  return {view.addressOf({page, head, position - entry * pageSize}),
          isUsed && page >= 0 && page < view.shape[0]};
}

Value Sequences::stage(Tiles& tiles, Type element, const View& view, const Sequence& sequence, Scalar head,
                       Scalar first, int tileRows, int tileColumns, function_ref<Scalar(Scalar)> omits,
                       PlanBuilder* mapper) const {
  const Scalar pitch = (view.strides[2] * view.elementBytes()).i32();
  const Scalar start = table ? view.address : view.addressOf({sequence.batch, head, sequence.begin});
  Window window{start + first.unsignedI64() * pitch.unsignedI64(), pitch,
                minOf(sequence.end - first, tileRows), view.shape.back().i32()};
  const bool isWindow = !table && !omits && !sequence.list;
  if (view.element != element)
    window.stored = view.element;
  if (mapper && isWindow)
    window.mapped =
        mapTile(*mapper, view, {sequence.batch, head, sequence.begin + first, mapper->emit.i32(0)}, tileRows,
                sequence.holds(first) && first + tileRows <= sequence.end);
  if (isWindow && !sequence.startsEarly)
    return tiles.stage(element, tileRows, tileColumns, window);
  return tiles.stage(element, tileRows, tileColumns, window, [&](Scalar row) {
    RowPlace place = rowOf(view, sequence, head, first + row);
    if (omits)
      place.exists = place.exists && !omits(row);
    return place;
  });
}

Scalar Sequences::blockCount(int size, Scalar spread) const {
  if (isPacked())
    return choose(count() > 0, positions * spread / size + count(), 0);
  return count() * ceilDiv(positions * spread, size);
}

Scalar Sequences::firstBlockOf(const Sequence& sequence, int size, Scalar spread) const {
  if (isPacked())
    return sequence.begin * spread.i32() / size + sequence.batch;
  return sequence.batch * ceilDiv((positions * spread).i32(), size);
}

RowBlock Sequences::locate(Scalar number, int size, Scalar spread) const {
  Emitter& emit = number.emitter();
  Scalar batch;
  if (isPacked()) {
    // A binary search for the last sequence that starts at or before this block.
    const Scalar bits = 32 - emit.emit<math::CountLeadingZerosOp>(count().i32());
    batch = emit.wrap(emit.loop(0, bits, 1, {emit.i32(0).value()}, [&](Scalar step, ValueRange found) {
      const Scalar guess = minOf(emit.wrap(found[0]) + (1 << (bits - 1 - step)), count().i32() - 1);
      return Values{choose(firstBlockOf(at(guess), size, spread) <= number, guess, emit.wrap(found[0]))};
    })[0]);
  } else {
    batch = number / ceilDiv((positions * spread).i32(), size);
  }
  const Sequence sequence = at(batch);
  const Scalar block = number - firstBlockOf(sequence, size, spread);
  return {sequence, choose(block < 0, sequence.length * spread.i32(), block * size)};
}

} // namespace samebits::passes
