// Saves passes over memory without changing a bit of any map. A scatter that gives each element the terms of
// one point becomes a map. Then a map is, if it can be: computed where another reads it; a view that copies
// nothing; or computed by the matrix kernel whose result it reads.

#include "ir/module.h"
#include "passes/graph/index_forms.h"
#include "passes/graph/map_neighbours.h"
#include "passes/graph/query_tables.h"
#include "passes/passes.h"

namespace samebits::passes {
namespace {

/// A larger map has little to gain, and a long chain of maps would be copied over and over.
constexpr size_t maxInlinedOps = 512;

/// Sorts the digits, the weightiest first. Returns whether each outweighs all those after it.
bool sortIfPositional(IndexForm& form) {
  llvm::sort(form.digits, [](const Digit& a, const Digit& b) { return a.weight > b.weight; });
  int64_t below = 0;
  for (const Digit& digit : llvm::reverse(form.digits)) {
    if (digit.weight <= below)
      return false;
    below += digit.weight * (digit.radix - 1);
  }
  return true;
}

/// Adds to `point` the digits that `form` would turn into `index`. Returns whether there are any that do.
Scalar invert(const IndexForm& form, Scalar index, int64_t extent, Scalars& point) {
  Emitter& emit = index.emitter();
  if (form.runsOver(extent)) {
    for (const Digit& digit : form.digits)
      point[digit.axis] = point[digit.axis] + index * digit.divisor;
    return emit.boolean(true);
  }
  Scalar rest = index - form.origin;
  Scalar isMet = rest >= 0;
  for (const Digit& digit : form.digits) {
    const Scalar value = emit.emit<arith::FloorDivSIOp>(rest, emit.i64(digit.weight));
    isMet = isMet && value < digit.radix;
    rest = digit.weight == 1 ? emit.i64(0) : rest - value * digit.weight;
    // Clamped, so that every load of the region stays as safe as it was.
    point[digit.axis] = point[digit.axis] + minOf(maxOf(value, 0), digit.radix - 1) * digit.divisor;
  }
  return isMet && eq(rest, 0);
}

void gatherIfOneToOne(attn::ScatterOp scatter) {
  const IndexForms forms(scatter.getTerms());
  const auto terms = llvm::to_vector(scatter.getTerms().getOps<attn::AccumulateOp>());
  auto indexingOf = [&](attn::AccumulateOp term) {
    return forms.indexing(term.getIndices(), scatter.getType());
  };
  std::optional<Indexing> indexing = terms.empty() ? std::nullopt : indexingOf(terms.front());
  if (!indexing ||
      !llvm::all_of(terms, [&](attn::AccumulateOp term) { return indexingOf(term) == indexing; }) ||
      !determinesPoint(*indexing, scatter.getDomain()) || !llvm::all_of(*indexing, sortIfPositional))
    return;
  Emitter emit(scatter);
  auto map = attn::MapOp::create(emit, scatter.getType());
  emit.fill(map.getElement(), {}, [&](Block&) {
    Scalars point(scatter.getDomain().size(), emit.i64(0));
    Scalar isMet = emit.boolean(true);
    for (auto [form, index, extent] :
         llvm::zip_equal(*indexing, indicesOf(emit, indexing->size()), scatter.getType().getDims()))
      isMet = isMet && invert(form, index, extent, point);
    Scalar sum;
    auto gather = [&](Operation* op, ValueRange operands) -> std::optional<Values> {
      if (auto index = dyn_cast<attn::IndexOp>(op))
        return Values{point[index.getAxis()]};
      auto term = dyn_cast<attn::AccumulateOp>(op);
      if (!term)
        return std::nullopt;
      const Scalar counts = forms.alwaysHolds(term.getInside()) ? isMet : isMet && emit.wrap(operands[1]);
      const Scalar value = choose(counts, emit.wrap(operands[0]), 0);
      sum = sum.isSet() ? sum + value : value;
      return Values{};
    };
    const RegionCopy copy(emit, scatter.getTerms(), gather);
    attn::YieldOp::create(emit, sum.to(attn::scalarTypeOf(scatter.getType().getElementType())).value());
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

size_t tensorsReadBy(ArrayRef<Operation*> nodes) {
  llvm::DenseSet<Value> tensors;
  for (Operation* node : nodes)
    node->walk([&](attn::LoadOp load) { tensors.insert(load.getTensor()); });
  return tensors.size();
}

void inlineIfReadOnce(attn::MapOp map) {
  if (map.getElement().front().getOperations().size() > maxInlinedOps)
    return;
  auto load = map->hasOneUse() ? dyn_cast<attn::LoadOp>(*map->user_begin()) : attn::LoadOp();
  // A reader with more points would compute each element many times.
  if (!load || !isa<attn::MapOp, attn::ReduceOp, attn::ScatterOp>(load->getParentOp()) ||
      !haveEqualVolume(map.getType().getDims(), attn::domainOf(load->getParentOp())) ||
      tensorsReadBy({map, load->getParentOp()}) > attn::maxTensorsInKernel + 1)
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
    eraseDeadOps(graph);
    for (attn::MapOp map : llvm::to_vector(graph.getOps<attn::MapOp>()))
      if (!replaceByView(map))
        markIfEpilogue(map);
    for (const attn::MapOp map : llvm::to_vector(graph.getOps<attn::MapOp>()))
      tabulateAcrossHeads(map);
    eraseDeadOps(graph);
  }
  return success();
}

} // namespace samebits::passes
