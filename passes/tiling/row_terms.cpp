// Gathers what the backward kernels need of each query into one aligned record.

#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/nodes.h"
#include "passes/tiling/schedule.h"
#include "passes/tiling/sequences.h"

namespace samebits::passes {

void tileNode(PlanBuilder& plan, attn::RowTermsOp op) {
  Emitter& emit = plan.emit;
  // No row needs its sequence, so a packed batch counts as one long one.
  const bool isPacked = op.getOut().getType().getRank() == 3;
  auto rowsOf = [&](const View& view) { return isPacked ? view.repeated(emit.i64(1)) : view; };
  auto matrixOf = [&](Value tensor) {
    const View view = rowsOf(AlignedRows(plan, plan.viewOf(tensor), -1).copyIn().view);
    return isPacked ? view.permuted({0, 2, 1, 3}) : view;
  };
  const std::array factors{matrixOf(op.getOut()), matrixOf(op.getOutGradient())};
  const View state = rowsOf(plan.viewOf(op.getRowState()));
  const View terms = rowsOf(plan.define(op.getTerms()));
  std::optional<View> lseGradient;
  if (op.getLseGradient())
    lseGradient = rowsOf(plan.viewOf(op.getLseGradient()));

  const Schedule schedule = plainSchedule(plan.target);
  const Sequences heads = Sequences::dense(terms.shape[0] * terms.shape[1], terms.shape[2]);
  plan.dispatch(
      "row_terms", heads.blockCount(schedule.rows, emit.i64(1)), schedule.waves, [&](Scalar workgroup) {
        Tiles tiles(emit, schedule.rows);
        const RowBlock block = heads.locate(workgroup, schedule.rows, emit.i64(1));
        const Scalar batch = block.sequence.batch / terms.shape[1].i32();
        const Scalar head = block.sequence.batch % terms.shape[1].i32();
        const Values loaded = llvm::map_to_vector(factors, [&](const View& view) {
          const Scalar columns = view.shape.back();
          return tiles.load(view.element, paddedColumns(*columns.constant()), columns, [&](Scalar row) {
            return RowPlace{
                view.addressOf({batch, head, minOf(block.first + row, block.sequence.length - 1)}),
                emit.boolean(true)};
          });
        });
        // Rounded as the weights' gradients are, it cancels exactly against that of a row's only key.
        const Value dot = tiles.dot(loaded[1], loaded[0]);

        tiles.forEach({tiles.rowNumbers(block.first), dot}, [&](ArrayRef<Scalar> x) {
          emit.when(x[0] < block.sequence.length, [&] {
            auto term = [&](int index) { return Scalars{batch, head, x[0], emit.i32(index)}; };
            const Scalar logarithm = state.read(term(attn::LogarithmTerm));
            const Scalar delta = lseGradient ? x[1] - lseGradient->read({batch, head, x[0]}) : x[1];
            // A shift is subtracted before the mask applies, so a NaN there stays with the keys that its row
            // keeps.
            const Scalar isNan = ne(logarithm, logarithm);
            // An empty row has no gradient, whatever is handed back to it.
            Scalars record{choose(isNan, logarithm, state.read(term(attn::ShiftTerm))),
                           choose(isNan, 0, logarithm), choose(eq(logarithm, INFINITY), 0, delta), x[1]};
            for (int word = attn::rowStateCount; word < *state.shape.back().constant(); ++word)
              record.push_back(state.read(term(word)));
            record.resize(*terms.shape.back().constant(), emit.f32(0));
            for (auto [index, value] : llvm::enumerate(record))
              terms.write(term(static_cast<int>(index)), value);
          });
        });
      });
}

} // namespace samebits::passes
