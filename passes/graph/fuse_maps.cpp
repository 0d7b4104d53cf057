// Saves passes over memory without changing a bit: a scatter that gives each element its own terms
// becomes a map, and a map that is read at one place is computed at that place.

#include "ir/regions.h"
#include "passes/passes.h"

namespace samebits {
namespace {

/// A larger map has little to gain, and a long chain of maps would be copied over and over.
constexpr size_t maxInlinedOps = 512;

/// The axis of the scatter that an index is, seen through the wrap of negative indices.
std::optional<unsigned> axisOf(Value index) {
  if (auto wrap = index.getDefiningOp<arith::SelectOp>()) {
    auto isNegative = wrap.getCondition().getDefiningOp<arith::CmpIOp>();
    if (isNegative && isNegative.getPredicate() == arith::CmpIPredicate::slt &&
        isNegative.getLhs() == wrap.getFalseValue() &&
        mlir::matchPattern(isNegative.getRhs(), mlir::m_Zero()))
      index = wrap.getFalseValue();
  }
  auto op = index.getDefiningOp<attn::IndexOp>();
  return op ? std::optional(op.getAxis()) : std::nullopt;
}

/// For each axis of the domain, the axis of the result that it walks, if the two match one to one.
std::optional<SmallVector<int>> permutationOf(attn::ScatterOp scatter, attn::AccumulateOp term) {
  const ArrayRef<int64_t> dims = scatter.getType().getDims();
  if (dims.size() != scatter.getDomain().size())
    return std::nullopt;
  SmallVector<int> walked(dims.size(), -1);
  for (auto [resultAxis, index] : llvm::enumerate(term.getIndices())) {
    const std::optional<unsigned> axis = axisOf(index);
    if (!axis || walked[*axis] >= 0 || scatter.getDomain()[*axis] != dims[resultAxis])
      return std::nullopt;
    walked[*axis] = static_cast<int>(resultAxis);
  }
  return walked;
}

void gatherIfOneToOne(attn::ScatterOp scatter) {
  const auto terms = llvm::to_vector(scatter.getTerms().getOps<attn::AccumulateOp>());
  const auto walked = terms.empty() ? std::nullopt : permutationOf(scatter, terms.front());
  if (!walked ||
      !llvm::all_of(terms, [&](attn::AccumulateOp term) { return permutationOf(scatter, term) == walked; }))
    return;
  Emitter emit(scatter);
  auto map = attn::MapOp::create(emit, scatter.getType());
  emit.fill(map.getElement(), {}, [&](Block&) {
    const Scalars indices = indicesOf(emit, walked->size());
    Scalar sum = emit.f32(0);
    auto gather = [&](Operation* op, ValueRange operands) -> std::optional<Values> {
      if (auto index = dyn_cast<attn::IndexOp>(op))
        return Values{indices[(*walked)[index.getAxis()]]};
      if (!isa<attn::AccumulateOp>(op))
        return std::nullopt;
      sum = sum + choose(emit.wrap(operands[1]), emit.wrap(operands[0]), 0);
      return Values{};
    };
    const RegionCopy copy(emit, scatter.getTerms(), gather);
    attn::YieldOp::create(emit, sum.value());
  });
  scatter.replaceAllUsesWith(map.getOut());
  scatter.erase();
}

/// Whether two domains have as many points, whatever the named sizes are.
bool haveEqualVolume(ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
  auto volumeOf = [](ArrayRef<int64_t> dims) {
    std::pair<double, std::multiset<int64_t>> volume{1, {}};
    for (const int64_t dim : dims) {
      if (attn::isLiteral(dim))
        volume.first *= static_cast<double>(dim);
      else
        volume.second.insert(dim);
    }
    return volume;
  };
  return volumeOf(a) == volumeOf(b);
}

/// What a store to a tensor of type `element` and a load from it make of `value`.
Scalar throughMemory(Scalar value, Type element) {
  if (element.isBF16() || element.isF16())
    return value.emitter().emit<attn::RoundOp>(value, element);
  return value.to(element).to(value.type());
}

void inlineIfReadOnce(attn::MapOp map) {
  if (map.getElement().front().getOperations().size() > maxInlinedOps)
    return;
  auto load = map->hasOneUse() ? dyn_cast<attn::LoadOp>(*map->user_begin()) : attn::LoadOp();
  // A reader with more points would compute each element many times.
  if (!load || !isa<attn::MapOp, attn::SumOp, attn::ScatterOp>(load->getParentOp()) ||
      !haveEqualVolume(map.getType().getDims(), attn::domainOf(load->getParentOp())))
    return;
  Emitter emit(load);
  RegionCopy copy(emit, map.getElement(), [&](Operation* op, ValueRange) -> std::optional<Values> {
    if (auto index = dyn_cast<attn::IndexOp>(op))
      return Values{load.getIndices()[index.getAxis()]};
    return std::nullopt;
  });
  const Scalar element = throughMemory(copy.results().front(), map.getType().getElementType());
  load.replaceAllUsesWith(choose(emit.wrap(load.getInside()), element, 0).value());
  load.erase();
  map.erase();
}

} // namespace

LogicalResult fuseMaps(ModuleOp module) {
  for (attn::GraphOp graph : module.getOps<attn::GraphOp>()) {
    for (attn::ScatterOp scatter : llvm::to_vector(graph.getOps<attn::ScatterOp>()))
      gatherIfOneToOne(scatter);
    for (attn::MapOp map : llvm::to_vector(graph.getOps<attn::MapOp>()))
      inlineIfReadOnce(map);
  }
  return success();
}

} // namespace samebits
