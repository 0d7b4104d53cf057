#include "passes/tiling/row_terms.h"

#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/nodes.h"
#include "passes/tiling/sequences.h"

namespace samebits::passes {

RowTerms::RowTerms(PlanBuilder& plan, attn::RowTermsOp op, const View* alignedGradient) : plan(plan) {
  // No row needs its sequence, so a packed batch counts as one long one.
  const bool isPacked = op.getOut().getType().getRank() == 3;
  auto rowsOf = [&](const View& view) { return isPacked ? view.repeated(plan.emit.i64(1)) : view; };
  auto matrixOf = [&](Value tensor) {
    const View view = rowsOf(AlignedRows(plan, plan.viewOf(tensor), -1).copyIn().view);
    return isPacked ? view.permuted({0, 2, 1, 3}) : view;
  };
  out = matrixOf(op.getOut());
  outGradient = alignedGradient ? *alignedGradient : matrixOf(op.getOutGradient());
  state = rowsOf(plan.viewOf(op.getRowState()));
  terms = rowsOf(plan.define(op.getTerms()));
  if (op.getLseGradient())
    lseGradient = rowsOf(plan.viewOf(op.getLseGradient()));
}

Scalars RowTerms::gather(ArrayRef<Scalar> row, Scalar dot, Scalar writes) const {
  Emitter& emit = plan.emit;
  auto term = [&](int index) { return Scalars{row[0], row[1], row[2], emit.i32(index)}; };
  const Scalar logarithm = state.read(term(attn::LogarithmTerm));
  const Scalar delta = lseGradient ? dot - lseGradient->read(row) : dot;
  // A shift is subtracted before the mask applies, so a NaN there stays with the keys that its row keeps.
  const Scalar isNan = ne(logarithm, logarithm);
  // An empty row has no gradient, whatever is handed back to it.
  Scalars record{choose(isNan, logarithm, state.read(term(attn::ShiftTerm))), choose(isNan, 0, logarithm),
                 choose(eq(logarithm, INFINITY), 0, delta), dot};
  for (int word = attn::rowStateCount; word < *state.shape.back().constant(); ++word)
    record.push_back(state.read(term(word)));
  record.resize(*terms.shape.back().constant(), emit.f32(0));
  emit.when(writes, [&] {
    for (auto [index, value] : llvm::enumerate(record))
      terms.write(term(static_cast<int>(index)), value);
  });
  return record;
}

void RowTerms::launch() const {
  Emitter& emit = plan.emit;
  const Schedule schedule = plainSchedule(plan.target);
  const Sequences heads = Sequences::dense(terms.shape[0] * terms.shape[1], terms.shape[2]);
  plan.dispatch("row_terms", heads.blockCount(schedule.rows, emit.i64(1)), schedule.waves,
                [&](Scalar workgroup) {
                  Tiles tiles(emit, schedule.rows);
                  const RowBlock block = heads.locate(workgroup, schedule.rows, emit.i64(1));
                  const Scalar batch = block.sequence.batch / terms.shape[1].i32();
                  const Scalar head = block.sequence.batch % terms.shape[1].i32();
                  auto indicesOf = [&](Scalar row) {
                    return Scalars{batch, head, minOf(row, block.sequence.length - 1)};
                  };
                  auto load = [&](const View& view) {
                    return tiles.load(view.element, paddedColumns(view), view.shape.back(), [&](Scalar row) {
                      return RowPlace{view.addressOf(indicesOf(block.first + row)), emit.boolean(true)};
                    });
                  };
                  const Value outs = load(out);
                  const Value dot = tiles.dot(load(outGradient), outs);
                  tiles.forEach({tiles.rowNumbers(block.first), dot}, [&](ArrayRef<Scalar> x) {
                    gather(indicesOf(x[0]), x[1], x[0] < block.sequence.length);
                  });
                });
}

/// If only attention's gradients read the terms, they decide which kernel computes them.
void tileNode(PlanBuilder& plan, attn::RowTermsOp op) {
  if (!llvm::all_of(op->getUsers(), llvm::IsaPred<attn::AttentionGradOp>))
    RowTerms(plan, op).launch();
}

} // namespace samebits::passes
