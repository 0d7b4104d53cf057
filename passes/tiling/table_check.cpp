#include "passes/tiling/table_check.h"

#include "ir/lanes.h"

namespace samebits::passes {

using attn::Side;

static constexpr int none = INT32_MAX;

TableCheck::TableCheck(const ScoreMatrix& matrix, SmallVector<RowResult> results)
    : matrix(matrix), plan(matrix.plan), emit(plan.emit), results(std::move(results)) {}

void TableCheck::launch(Operand unless) const {
  constexpr int waves = 4;
  if (!isNeeded())
    return;
  const Scalar workgroups = choose(emit.constant(emit.getI1Type(), unless), 0,
                                   minOf(ceilDiv(waveCount(), waves), mostIdleWorkgroups));
  plan.dispatch("check_tables", workgroups, waves,
                [&](Scalar workgroup) { run(workgroup * waves + plan.wave(), workgroups.i32() * waves); });
}

Scalar TableCheck::pageRuns() const {
  const Scalar entries = plan.viewOf(matrix.operands.pageTable).shape[1];
  return matrix.keys.count() * maxOf(ceilDiv(entries, plan.target.waveSize), 1);
}

Scalar TableCheck::waveCount() const {
  constexpr int rowsPerWave = 32;
  Scalar waves = matrix.operands.pageTable ? pageRuns() : emit.i64(0);
  for (const Sequences* side : {&matrix.queries, &matrix.keys})
    if (side->isPacked())
      waves = maxOf(waves, side->total() / rowsPerWave + 1);
  return waves;
}

Scalar TableCheck::run(Scalar wave, Scalar waves) const {
  const Scalar areSound = matrix.queries.isPacked() ? checkOffsets(wave, waves) : emit.boolean(true);
  if (matrix.operands.pageTable)
    checkPages(wave, waves);
  return areSound;
}

/// The forward pass has said it by the time that the backward pass runs.
void TableCheck::report(Scalar condition, const std::string& message) const {
  if (!plan.isInBackward())
    emit.when(condition, [&] { plan.report(plan.errorCode(message + "; the results concerned are NaN")); });
}

void TableCheck::fill(Side side, Scalar batch, Scalar first, Scalar end, Operand step, Scalar isTail) const {
  for (const RowResult& result : results) {
    if (result.side != side)
      continue;
    const View& view = result.view;
    const Scalar value = choose(isTail, emit.f32(result.inTail), NAN);
    emit.forEach(first, end, step, [&](Scalar row) {
      emit.forEach(0, view.shape[1].i32(), 1, [&](Scalar head) {
        emit.forEach(plan.lane(), view.rank() == 4 ? view.shape[3].i32() : emit.i32(1), plan.target.waveSize,
                     [&](Scalar column) { view.write({batch, head, row, column}, value); });
      });
    });
  }
}

Scalar TableCheck::leastOverEntries(Scalar first, function_ref<Scalar(Scalar)> valueAt) const {
  const Scalar last = matrix.queries.count().i32();
  const Values least = emit.loop(
      first, last + 1, plan.target.waveSize, emit.i32(none).value(), [&](Scalar start, ValueRange soFar) {
        return Values{minOf(emit.wrap(soFar[0]), valueAt(minOf(start + plan.lane(), last)))};
      });
  return leastOfLanes(emit.wrap(least[0]), plan.target.waveSize);
}

/// Sequences from the first bad entry on may lie anywhere, so all the rows that they can reach are concerned.
Scalar TableCheck::checkOffsets(Scalar wave, Scalar waves) const {
  SmallVector<std::pair<Side, Value>> tables{{Side::Query, matrix.operands.queryOffsets}};
  if (matrix.keys.isPacked())
    tables.emplace_back(Side::Key, matrix.operands.keyOffsets);
  Scalar firstBad = emit.i32(none);
  for (auto [side, table] : tables) {
    const View offsets = plan.viewOf(table);
    const Scalar bad = leastOverEntries(emit.i32(0), [&](Scalar entry) {
      const Scalar offset = offsets.read(entry);
      const Scalar most = choose(eq(entry, 0), 0, matrix.sequencesOf(side).capacity());
      return choose(offset < offsets.read(entry - 1, entry > 0) || offset > most, entry, none);
    });
    report(ne(bad, none) && eq(firstBad, none),
           "the cu_seqlens " + attn::nameOf(table) +
               " must start at 0, never decrease, and stay within the packed length");
    firstBad = minOf(firstBad, bad);
  }
  const Scalar areSound = eq(firstBad, none);
  const Scalar lastSound = minOf(firstBad - 1, matrix.queries.count().i32());
  for (auto [side, table] : tables) {
    const View offsets = plan.viewOf(table);
    const Scalar total = matrix.sequencesOf(side).capacity().i32();
    const Scalar end =
        leastOverEntries(lastSound, [&](Scalar entry) { return offsets.read(entry, entry >= 0).i32(); });
    fill(side, emit.i32(0), minOf(maxOf(end, 0), total) + wave, total, waves, areSound);
  }
  return areSound;
}

Scalar TableCheck::isBadLength(Scalar batch) const {
  const Scalar length = plan.viewOf(matrix.operands.keyLengths).read(batch);
  return length < 0 || length > matrix.keys.capacity();
}

Scalar TableCheck::hasBadPage(Scalar batch, Scalar first, Scalar step) const {
  const View pool = plan.viewOf(matrix.operands.key);
  const Scalar used = ceilDiv(matrix.keys.at(batch).length.unsignedI64(), maxOf(pool.shape[1], 1)).i32();
  const Values found =
      emit.loop(first, used, step, emit.boolean(false).value(), [&](Scalar start, ValueRange soFar) {
        const Scalar page =
            plan.viewOf(matrix.operands.pageTable).read({batch, minOf(start + plan.lane(), used - 1)});
        return Values{emit.wrap(soFar[0]) || page < 0 || page >= pool.shape[0]};
      });
  return ne(ballot(emit.wrap(found[0])), 0);
}

Scalar TableCheck::findsBadLength(Scalar batch) const {
  const Scalar isBad = isBadLength(batch);
  report(isBad, "an entry of the kv_lens " + attn::nameOf(matrix.operands.keyLengths) +
                    " is negative, or more than the page table holds");
  return isBad;
}

Scalar TableCheck::findsBadPage(Scalar batch, Scalar share, Scalar shares) const {
  const int lanes = plan.target.waveSize;
  const Scalar isBad = !isBadLength(batch) && hasBadPage(batch, share * lanes, shares * lanes);
  report(isBad, "an entry of the page_table " + attn::nameOf(matrix.operands.pageTable) +
                    " is in use, and names no page");
  return isBad;
}

/// Waves that outnumber the sequences share their entries, and none goes past those in use.
void TableCheck::checkPages(Scalar wave, Scalar waves) const {
  const Scalar sequences = matrix.keys.count().i32();
  const Scalar sharers = maxOf(waves / maxOf(sequences, 1), 1);
  emit.forEach(wave, sequences * sharers, waves, [&](Scalar number) {
    const Scalar batch = number % sequences;
    const Scalar share = number / sequences;
    const Scalar badLength = findsBadLength(batch) && eq(share, 0);
    emit.when(findsBadPage(batch, share, sharers) || badLength, [&] {
      const Sequence queries = matrix.queries.at(batch);
      fill(Side::Query, batch, queries.begin, queries.begin + queries.length, 1, emit.boolean(false));
    });
  });
}

Scalar TableCheck::hasSoundPages(Scalar batch) const {
  if (!matrix.operands.pageTable)
    return emit.boolean(true);
  return !isBadLength(batch) && !hasBadPage(batch, emit.i32(0), emit.i32(plan.target.waveSize));
}

} // namespace samebits::passes
