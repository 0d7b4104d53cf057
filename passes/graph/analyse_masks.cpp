// Derives from each mask a test of a whole tile: may it keep any position, and does it keep all?
//
// The test is the mask itself in interval arithmetic. Where that would lose track of a value that
// depends on one side only, such as doc[q_idx], the value goes into a summary, and the test reads its
// true extremes. The test may answer "some" wrongly, which costs time and changes no bit.

#include "ir/module.h"
#include "ir/regions.h"
#include "passes/graph/intervals.h"
#include "passes/passes.h"

namespace samebits::passes {
namespace {

using attn::Side;
using attn::Variable;

/// Beyond these, a test would cost more to compile and run than it is likely to save.
constexpr size_t maxSummarisedValues = 16;
constexpr size_t maxAnalysedOps = 4096;

class MaskAnalysis {
public:
  explicit MaskAnalysis(attn::MaskOp mask) : mask(mask), emit(mask), dependence(mask.getKeep()) {}

  void run() {
    findCoarseValues();
    chooseSummarisedValues();
    for (const Side side : {Side::Query, Side::Key})
      if (!summarised(side).empty())
        buildSummary(side);
    mask.setTabulated(llvm::any_of(mask.getKeep().getOps<attn::LoadOp>(),
                                   [&](attn::LoadOp load) { return readsEachPosition(load); }));
    const auto [plain, loaded] = sortTerms();
    const bool splits = !mask.getTabulated() && !plain.empty() && !loaded.empty();
    emit.fill(mask.getTileTest(), {}, [&](Block&) { buildTest(splits ? loaded : Values()); });
    if (splits)
      yieldPlainPart(plain);
    eraseDeadOps(mask);
  }

private:
  Values& summarised(Side side) { return summaries[static_cast<int>(side)]; }
  bool varies(Value value) const {
    return dependence.onAny(value, {Variable::QueryIndex, Variable::KeyIndex});
  }

  /// The one side that a value varies with, if there is just one.
  std::optional<Side> sideOf(Value value) const {
    const bool query = dependence.onAny(value, {Variable::QueryIndex});
    if (query == dependence.onAny(value, {Variable::KeyIndex}))
      return std::nullopt;
    return query ? Side::Query : Side::Key;
  }

  /// Whether the load has an element for each pair of query and key, as `allowed[q_idx, kv_idx]` does.
  bool readsEachPosition(attn::LoadOp load) const {
    auto hasAxisOf = [&](Side side) {
      return llvm::any_of(load.getIndices(),
                          [&](Value x) { return sideOf(x) == side && !coarse.contains(x); });
    };
    return hasAxisOf(Side::Query) && hasAxisOf(Side::Key);
  }

  /// Finds the values that may be the same for many positions, as a block's number or a token's type is.
  void findCoarseValues() {
    for (Operation& op : mask.getKeep().front().without_terminator())
      if (varies(op.getResult(0)) &&
          (isa<attn::LoadOp, arith::FloorDivSIOp, arith::ShRSIOp, arith::FPToSIOp>(op) ||
           llvm::any_of(op.getOperands(), [&](Value x) { return coarse.contains(x); })))
        coarse.insert(op.getResult(0));
  }

  void chooseSummarisedValues() {
    llvm::DenseSet<Value> untracked;
    for (Operation& op : mask.getKeep().front().without_terminator()) {
      const Value value = op.getResult(0);
      const std::optional<Side> side = sideOf(value);
      if (!side || isa<attn::VariableOp>(op))
        continue;
      if (hasIntervalRule(&op) &&
          llvm::none_of(op.getOperands(), [&](Value x) { return untracked.contains(x); }))
        continue;
      untracked.insert(value);
      const bool leavesItsSide = llvm::any_of(value.getUsers(), [&](Operation* user) {
        return isa<attn::YieldOp>(user) || !sideOf(user->getResult(0));
      });
      if (leavesItsSide && !value.getType().isFloat() && summarised(*side).size() < maxSummarisedValues)
        summarised(*side).push_back(value);
    }
  }

  void buildSummary(Side side) {
    emit.fill(mask.getSummary(side), {}, [&](Block&) {
      RegionCopy copy(emit, mask.getKeep());
      attn::YieldOp::create(
          emit, llvm::map_to_vector(summarised(side), [&](Value x) { return copy[x].i64().value(); }));
    });
  }

  Interval intervalOf(Value value) {
    const auto found = intervals.find(value);
    return found == intervals.end() ? Interval::point(emit.wrap(value)) : found->second;
  }

  Interval analyse(Operation* op) {
    const Value value = op->getResult(0);
    const auto operands = llvm::map_to_vector(op->getOperands(), [&](Value x) { return intervalOf(x); });
    if (!varies(value)) {
      const Values exact = llvm::map_to_vector(operands, [](const Interval& x) { return x.low.value(); });
      return Interval::point(emit.wrap(copyWithOperands(emit, op, exact).front()));
    }
    const std::optional<Side> side = sideOf(value);
    if (isa<attn::VariableOp>(op))
      return side == Side::Query
                 ? Interval{variable(emit, Variable::FirstQuery), variable(emit, Variable::LastQuery)}
                 : Interval{variable(emit, Variable::FirstKey), variable(emit, Variable::LastKey)};
    if (side && llvm::is_contained(summarised(*side), value)) {
      auto extrema = attn::ExtremaOp::create(
          emit, *side, llvm::find(summarised(*side), value) - summarised(*side).begin());
      const Interval bounds{emit.wrap(extrema.getLow()), emit.wrap(extrema.getHigh())};
      return value.getType().isInteger(1) ? Interval{bounds.low > 0, bounds.high > 0} : bounds;
    }
    return boundsOf(emit, op, operands);
  }

  /// The values that the mask joins with `and`: those that load nothing by position, and the others.
  std::pair<Values, Values> sortTerms() {
    llvm::DenseSet<Value> loaded;
    for (Operation& op : mask.getKeep().front().without_terminator())
      if ((isa<attn::LoadOp>(op) && varies(op.getResult(0))) ||
          llvm::any_of(op.getOperands(), [&](Value x) { return loaded.contains(x); }))
        loaded.insert(op.getResult(0));
    std::pair<Values, Values> terms;
    llvm::SetVector<Value> found;
    found.insert(attn::yieldedBy(mask.getKeep()).front());
    for (size_t next = 0; next < found.size(); ++next) {
      if (auto both = found[next].getDefiningOp<arith::AndIOp>())
        found.insert(both->operand_begin(), both->operand_end());
      else
        (loaded.contains(found[next]) ? terms.second : terms.first).push_back(found[next]);
    }
    return terms;
  }

  void yieldPlainPart(ValueRange terms) {
    Operation* yield = mask.getKeep().front().getTerminator();
    emit.setInsertionPoint(yield);
    Scalar all = emit.wrap(terms.front());
    for (const Scalar term : emit.wrap(terms.drop_front()))
      all = all && term;
    yield->insertOperands(1, all.value());
  }

  void buildTest(ValueRange loadedTerms) {
    for (Operation& op : mask.getKeep().front().without_terminator()) {
      const Interval interval = analyse(&op);
      intervals[op.getResult(0)] = interval;
    }
    const Interval kept = intervalOf(attn::yieldedBy(mask.getKeep()).front());
    Scalars results{kept.high, kept.low};
    if (!loadedTerms.empty())
      results.push_back(emit.boolean(true));
    for (const Value term : loadedTerms)
      results.back() = results.back() && intervalOf(term).low;
    attn::YieldOp::create(emit, valuesOf(results));
  }

  attn::MaskOp mask;
  Emitter emit;
  Dependence dependence;
  std::array<Values, 2> summaries;
  llvm::DenseSet<Value> coarse;
  DenseMap<Value, Interval> intervals;
};

} // namespace

LogicalResult analyseMasks(ModuleOp module) {
  module.walk([](attn::MaskOp mask) {
    if (mask.getTileTest().empty() && !mask.getKeyIndices() &&
        mask.getKeep().front().getOperations().size() <= maxAnalysedOps)
      MaskAnalysis(mask).run();
  });
  return success();
}

} // namespace samebits::passes
