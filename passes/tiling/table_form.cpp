#include "passes/tiling/table_form.h"

#include "ir/regions.h"

#include <mlir/IR/Matchers.h>

namespace samebits::passes {
namespace {

using attn::Variable;

/// How much each value grows when the query moves on by 1, and the key by `slope`. A value that is left out
/// has no such number.
DenseMap<Value, int64_t> growthsIn(Region& region, int slope) {
  DenseMap<Value, int64_t> growths;
  auto growthOf = [&](Value value) -> std::optional<int64_t> {
    if (!region.isAncestor(value.getParentRegion()))
      return 0;
    return growths.contains(value) ? std::optional(growths.at(value)) : std::nullopt;
  };
  for (Operation& op : region.front()) {
    SmallVector<int64_t> of;
    for (const Value operand : op.getOperands())
      llvm::append_range(of,
                         growthOf(operand) ? SmallVector{growths.lookup(operand)} : SmallVector<int64_t>());
    if (op.getNumResults() != 1 || of.size() < op.getNumOperands())
      continue;
    const Value result = op.getResult(0);
    if (auto leaf = dyn_cast<attn::VariableOp>(op)) {
      if (const Variable name = leaf.getVariable(); !attn::holdsFloat(name) && !attn::isInLane(name))
        growths[result] = name == Variable::QueryIndex ? 1 : name == Variable::KeyIndex ? slope : 0;
    } else if (llvm::all_of(of, [](int64_t growth) { return growth == 0; })) {
      growths[result] = 0;
    } else if (withoutCasts(result) != result) {
      growths[result] = of[0];
    } else if (isa<arith::AddIOp, arith::SubIOp>(op) && std::abs(of[0]) + std::abs(of[1]) < INT32_MAX) {
      growths[result] = isa<arith::AddIOp>(op) ? of[0] + of[1] : of[0] - of[1];
    }
  }
  return growths;
}

bool staysAlong(attn::AccumulateOp term, int slope) {
  Region& region = *term->getParentRegion();
  const DenseMap<Value, int64_t> growths = growthsIn(region, slope);
  return llvm::all_of(term.getIndices(), [&](Value index) {
    return !region.isAncestor(index.getParentRegion()) || growths.lookup_or(index, 1) == 0;
  });
}

} // namespace

std::optional<Variable> variableOf(Value index) {
  auto leaf = withoutCasts(index).getDefiningOp<attn::VariableOp>();
  return leaf ? std::optional(leaf.getVariable()) : std::nullopt;
}

bool isByPosition(ValueRange indices) {
  SmallVector<Variable> seen;
  for (const Value index : indices) {
    if (mlir::matchPattern(index, mlir::m_Constant()))
      continue;
    const std::optional<Variable> name = variableOf(index);
    if (!name || llvm::is_contained(seen, *name) ||
        !llvm::is_contained({Variable::Batch, Variable::Head, Variable::QueryIndex, Variable::KeyIndex},
                            *name))
      return false;
    seen.push_back(*name);
  }
  return llvm::is_contained(seen, Variable::QueryIndex) && variableOf(indices.back()) == Variable::KeyIndex;
}

std::optional<TableForm> TableForm::of(attn::AttentionGradOp op, int sum) {
  const auto terms =
      llvm::filter_to_vector(op.getScoreGrad().getOps<attn::AccumulateOp>(),
                             [&](attn::AccumulateOp term) { return std::cmp_equal(term.getSum(), sum); });
  if (terms.size() != 1 || !op.scatters(sum))
    return std::nullopt;
  attn::AccumulateOp term = terms.front();
  const Dependence dependence(op.getScoreGrad());
  auto reads = [&](Variable name) {
    return llvm::any_of(term.getIndices(), [&](Value index) { return dependence.onAny(index, {name}); });
  };
  auto as = [&](Kind kind) { return TableForm{kind, term, reads(Variable::Batch), reads(Variable::Head)}; };
  if (isByPosition(term.getIndices()))
    return as(ByPosition);
  if (staysAlong(term, 0))
    return as(ByKey);
  return staysAlong(term, 1) ? std::optional(as(ByDistance)) : std::nullopt;
}

} // namespace samebits::passes
