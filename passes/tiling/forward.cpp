#include "passes/tiling/forward.h"

#include "passes/tiling/aligned_rows.h"
#include "passes/tiling/nodes.h"

namespace samebits::passes {
namespace {

class Prefill {
public:
  Prefill(Forward& forward, const Choices& choices, Scalar needed)
      : forward(forward), scores(forward.scores), emit(scores.plan.emit), spill(scores, choices, needed) {}

  /// Returns the weighted sums.
  Value build(ForwardGroup& group) { return forward.finishRows(group, walkSegments(group)); }

private:
  RowTiles walkSegments(ForwardGroup& group) {
    Values inits = group.empty().values();
    inits.push_back(emit.boolean(false));
    return RowTiles::of(
        group.keyTiles.forEachSegment(group.heads(), inits, [&](const Segment& segment, ValueRange carried) {
          const TileClasses classes = group.classify(segment);
          return emit.when(ne(classes.visited, 0), carried, [&] {
            const RowTiles earlier = RowTiles::of(carried);
            const Scalar hasEarlier = emit.wrap(carried.back());
            const Values zeros = emit.when(hasEarlier, earlier.weighted, [&] {
              group.spill(earlier.weighted, spill);
              return Values{group.empty().weighted};
            });
            // ptxas would serialise products whose accumulator comes from a branch.
            const RowTiles later = group.sweepSegment(
                classes, scores.plan.target.multipliesAsynchronously ? group.empty().weighted : zeros[0]);
            Values next = emit.when(hasEarlier, later.values(),
                                    [&] { return group.merge(earlier, later, spill).values(); });
            next.push_back(emit.boolean(true));
            return next;
          });
        }));
  }

  Forward& forward;
  Scores& scores;
  Emitter& emit;
  SegmentSpill spill;
};

/// Decoding would repeat a prologue for each segment and wave, so its few queries go through memory.
void storeDecodedQueries(Scores& scores, const Prologue& prologue, const Decoding& decoding) {
  PlanBuilder& plan = scores.plan;
  const Scalar longest = decoding.mostQueries();
  if (longest.constant() == 0)
    return;
  const View stored = plan.allocateIf(longest > 0, scores.element, plan.viewOf(scores.operands.query).shape);
  scores.queryChunks = {scores.queries.byHead(stored)};
  const Scalars domain{scores.queries.count(), scores.heads, longest, stored.shape.back()};
  plan.forEachPoint("decoded_queries", domain, [&](ArrayRef<Scalar> point) {
    const Sequence queries = scores.queries.at(point[0].i32());
    plan.emit.when(decoding.takes(queries) && point[2] < queries.length, [&] {
      const Scalars row = Sequences::indicesOf(queries, point[1].i32(), point[2].i32());
      scores.queryChunks.front().write({row[0], row[1], row[2], point[3]}, prologue.computeAt(row, point[3]));
    });
  });
}

} // namespace

Forward::Forward(PlanBuilder& plan, attn::AttentionOp op)
    : plan(plan), scores(plan, op), epilogue(plan, op.getOut(), op.getLse()) {
  auto rowResult = [&](Value result) {
    return result.use_empty() ? std::nullopt : std::optional(scores.queries.rowsByHead(plan.define(result)));
  };
  lse = rowResult(op.getLse());
  rowState = rowResult(op.getRowState());
  if (op.getSinks())
    sinks = plan.viewOf(op.getSinks());
  for (const Value operand : epilogue.operands())
    operands.push_back(scores.queries.byHead(AlignedRows(plan, plan.viewOf(operand), -1).copyIn().view));
}

Softmax::Finished Forward::finishRow(ArrayRef<Scalar> row, Scalar reference, Scalar sum,
                                     Scalar writes) const {
  Softmax::Finished finished = scores.softmax.finish(reference, sum, sinks ? sinks->read(row[1]) : Scalar());
  ScorePlace place;
  if (scores.weighting.exists()) {
    place = scores.cornerOf(row[0].i32(), row[1].i32());
    place.query = row[2].i32() - place.queries.begin;
    finished.factor = scores.weighting.scaled(finished.factor, place);
  }
  plan.emit.when(writes, [&] {
    if (lse)
      lse->write(row, finished.lse);
    if (!rowState)
      return;
    Scalars state{finished.base.shift, finished.base.offset};
    if (scores.weighting.drops())
      state.append(scores.weighting.generatorOf(place));
    for (auto [term, value] : llvm::enumerate(state))
      rowState->write({row[0], row[1], row[2], plan.emit.i32(static_cast<int>(term))}, value);
  });
  return finished;
}

Value Forward::finishRows(ForwardGroup& group, const RowTiles& state) {
  const Values finished =
      group.forEachRow({state.reference, state.sum}, [&](auto row, auto x, Scalar exists) {
        const Softmax::Finished result = finishRow(row, x[0], x[1], exists);
        return Scalars{result.factor, result.lse};
      });
  const Value result = group.scaled(state.weighted, finished[0]);
  group.store(epilogue.exists() ? group.applyEpilogue(epilogue, operands, result, finished[1]) : result, out);
  return result;
}

/// To the backward pass, a row of the tail is one that keeps no key.
SmallVector<RowResult> Forward::results() const {
  SmallVector<RowResult> all{{out}};
  if (lse)
    all.push_back({*lse});
  if (rowState)
    for (const int64_t term : llvm::seq(*rowState->shape.back().constant()))
      all.push_back({rowState->permuted({3, 0, 1, 2}).at(plan.emit.i64(term)), attn::Side::Query,
                     term == attn::LogarithmTerm ? INFINITY : 0});
  return all;
}

void tileNode(PlanBuilder& plan, attn::AttentionOp op) {
  Emitter& emit = plan.emit;
  Forward forward(plan, op);
  Scores& scores = forward.scores;
  AlignedRows alignedOut(plan, plan.define(forward.epilogue.stored()), /*rowAxis=*/-1);
  forward.out = scores.queries.byHead(alignedOut.view);

  if (scores.mask.keyLists) {
    launchByLists(forward);
    return alignedOut.copyOut();
  }
  Decoding decoding(forward);
  const Prologue prologue(plan, op.getQuery());
  if (prologue.exists())
    storeDecodedQueries(scores, prologue, decoding);
  const Choices choices = prefillChoices(scores);
  Prefill prefill(forward, choices, scores.mask.exists() ? emit.boolean(true) : !decoding.takesAll());
  auto blocksOf = [&](const Choice& choice) {
    return QueryBlocks(scores, choice.schedule.ownRows(), scores.spread());
  };
  const Scalar items = choose(
      decoding.takesAll(), 0,
      choose(choices.front().isTaken, blocksOf(choices.front()).count(), blocksOf(choices.back()).count()));
  const Scalar firstNote = decoding.items();
  const SecondPass secondPass(scores,
                              firstNote + SecondPass::notesFor(plan.target, choices.front().schedule, items),
                              choices.front().schedule.waves);

  for (const Choice& choice : choices) {
    const QueryBlocks blocks = blocksOf(choice);
    plan.forWork("prefill", choose(choice.isTaken, items, 0), choice.schedule, [&](Scalar item) {
      const QueryBlock own = blocks.at(item);
      const Scalar isOurs =
          scores.keys.isDense() ? own.hasRows() : own.hasRows() && !decoding.takes(own.corner.queries);
      const Values isNonFinite = emit.when(isOurs, emit.boolean(false).value(), [&] {
        ForwardGroup group(scores, choice.schedule, own, &prologue);
        return Values{group.findsNonFinite(secondPass, prefill.build(group))};
      });
      secondPass.note(firstNote, item, choice.schedule, emit.wrap(isNonFinite[0]));
    });
  }
  decoding.launch(secondPass);
  const Schedule careful = secondPassSchedule(plan.target, prefillSchedule(scores));
  secondPass.launch(
      "second_pass", forward.results(), careful,
      [&](const QueryBlock& own) {
        ForwardGroup group(scores, careful, own, &prologue, /*isSecondPass=*/true);
        prefill.build(group);
      },
      emit.boolean(decoding.checksPages()) && decoding.takesAll());
  alignedOut.copyOut();
}

} // namespace samebits::passes
