#include "passes/graph/map_neighbours.h"

#include "passes/graph/index_forms.h"

#include <llvm/ADT/SetVector.h>

namespace samebits::passes {
namespace {

/// A lane gets a copy of an epilogue for each of its elements, and a function expands to many instructions.
constexpr int maxEpilogueCost = 96;
constexpr int functionCost = 32;

bool isOutput(Value tensor) {
  return llvm::any_of(tensor.getUsers(), llvm::IsaPred<attn::OutputOp>);
}

bool inOneDirection(Operation* earlier, Operation* later) {
  return llvm::none_of(llvm::make_range(earlier->getIterator(), later->getIterator()),
                       [](Operation& op) { return isa<attn::BackwardOp>(op); });
}

/// The load that the map yields, unchanged and unguarded, or null.
attn::LoadOp onlyLoadOf(attn::MapOp map, const IndexForms& forms) {
  Value yielded = attn::yieldedBy(map.getElement()).front();
  if (auto select = yielded.getDefiningOp<arith::SelectOp>();
      select && forms.alwaysHolds(select.getCondition()))
    yielded = select.getTrueValue();
  auto load = yielded.getDefiningOp<attn::LoadOp>();
  return load && forms.alwaysHolds(load.getInside()) &&
                 load.getTensor().getType().getElementType() == map.getType().getElementType()
             ? load
             : nullptr;
}

std::optional<SmallVector<int64_t>> stepsThroughSource(const Indexing& indexing, ArrayRef<int64_t> domain) {
  SmallVector<int64_t> steps;
  for (const IndexForm& form : indexing) {
    steps.push_back(form.origin);
    steps.append(domain.size(), 0);
    for (const Digit& digit : form.digits) {
      if (digit.radix != domain[digit.axis])
        return std::nullopt;
      steps[steps.size() - domain.size() + digit.axis] += digit.weight;
    }
  }
  return steps;
}

std::optional<SmallVector<int64_t>> stepsThroughResult(const Indexing& indexing, ArrayRef<int64_t> domain,
                                                       ArrayRef<int64_t> sourceDims) {
  if (!determinesPoint(indexing, domain))
    return std::nullopt;
  SmallVector<int64_t> steps(domain.size() * (sourceDims.size() + 1));
  for (auto [sourceAxis, form] : llvm::enumerate(indexing)) {
    if (!form.runsOver(sourceDims[sourceAxis]))
      return std::nullopt;
    for (const Digit& digit : form.digits)
      steps[digit.axis * (sourceDims.size() + 1) + 1 + sourceAxis] = digit.divisor;
  }
  return steps;
}

/// Whether the node that makes `source` is free to put it inside the result of `map`.
bool canMoveInto(Value source, attn::MapOp map) {
  auto isInverse = [](Operation* user) {
    return isa<attn::ViewOp>(user) && cast<attn::ViewOp>(user).getInverse();
  };
  Operation* maker = source.getDefiningOp();
  return (!isa<attn::InputOp, attn::ViewOp>(maker) || isInverse(maker)) && !isOutput(source) &&
         llvm::none_of(source.getUsers(), isInverse) && inOneDirection(maker, map);
}

bool readsAxis(Value value, function_ref<bool(unsigned)> isWanted) {
  llvm::SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation* op = sources[next].getDefiningOp();
    if (auto index = dyn_cast<attn::IndexOp>(op); index && isWanted(index.getAxis()))
      return true;
    for (const Value operand : op->getOperands())
      if (!isa<attn::TensorType>(operand.getType()))
        sources.insert(operand);
  }
  return false;
}

/// Index arithmetic is mostly shared along a row or a column, and is left out.
int costOf(Region& region) {
  int cost = 0;
  for (Operation& op : region.front().without_terminator()) {
    if (isa<attn::SigmoidOp, arith::RemFOp, arith::FloorDivSIOp>(op) ||
        isa<math::MathDialect>(op.getDialect()))
      cost += functionCost;
    else
      cost += op.getResult(0).getType().isFloat();
  }
  return cost + static_cast<int>(region.front().getOperations().size() / 8);
}

class EpilogueTest {
public:
  explicit EpilogueTest(attn::MapOp map) : map(map), forms(map.getElement()), dims(map.getType().getDims()) {}

  bool passesAfter(Operation* node) {
    const Value result = node->getResult(0);
    // The tail of a packed result is in no tile.
    if (auto attention = dyn_cast<attn::AttentionOp>(node); attention && attention.getQueryOffsets())
      return false;
    if (!isa<attn::MatmulOp, attn::AttentionOp>(node) || attn::typeOf(result).getDims() != dims ||
        !inOneDirection(node, map))
      return false;
    for (const mlir::OpOperand& use : node->getUses())
      if (Operation* user = map->getBlock()->findAncestorOpInBlock(*use.getOwner());
          user != map && (use.get() == result || user->isBeforeInBlock(map)))
        return false;
    return llvm::all_of(map.getElement().getOps<attn::LoadOp>(),
                        [&](attn::LoadOp load) { return canServe(load); });
  }

private:
  /// A kernel has its own rows of `lse`, and a tile of each tensor of the map's shape. Any other load must be
  /// the same along a row or along a column.
  bool canServe(attn::LoadOp load) {
    const attn::TensorType type = load.getTensor().getType();
    SmallVector<unsigned> axes = llvm::to_vector(llvm::seq<unsigned>(dims.size()));
    auto maker = load.getTensor().getDefiningOp<attn::AttentionOp>();
    if (maker && load.getTensor() == maker.getLse() && maker.getOut().getType().getDims() == dims) {
      if (maker.getQueryOffsets())
        return false;
      axes.pop_back();
    } else if (type.getDims() != dims) {
      return !readsAxis(load, [&](unsigned axis) { return axis + 1 == dims.size(); }) ||
             !readsAxis(load, [&](unsigned axis) { return axis + 1 < dims.size(); });
    }
    const std::optional<Indexing> indexing = forms.indexing(load.getIndices(), type);
    return indexing && walks(*indexing, axes, dims) && forms.alwaysHolds(load.getInside()) &&
           attn::scalarTypeOf(type.getElementType()).isF32();
  }

  attn::MapOp map;
  IndexForms forms;
  ArrayRef<int64_t> dims;
};

} // namespace

bool replaceByView(attn::MapOp map) {
  const IndexForms forms(map.getElement());
  attn::LoadOp load = onlyLoadOf(map, forms);
  const auto indexing = load ? forms.indexing(load.getIndices(), load.getTensor().getType()) : std::nullopt;
  if (!indexing || attn::isOnHost(load.getTensor()))
    return false;
  const ArrayRef<int64_t> domain = map.getType().getDims();
  // An output has memory of its own, which a view of the source would only be copied to.
  auto steps = isOutput(map) ? std::nullopt : stepsThroughSource(*indexing, domain);
  const bool isInverse = !steps && canMoveInto(load.getTensor(), map);
  if (isInverse)
    steps = stepsThroughResult(*indexing, domain, load.getTensor().getType().getDims());
  if (!steps)
    return false;
  Emitter emit(map);
  map.replaceAllUsesWith(
      attn::ViewOp::create(emit, map.getType(), load.getTensor(), *steps, isInverse).getOut());
  map.erase();
  return true;
}

void markIfEpilogue(attn::MapOp map) {
  if (!attn::scalarTypeOf(map.getType().getElementType()).isF32() ||
      costOf(map.getElement()) > maxEpilogueCost)
    return;
  EpilogueTest test(map);
  Operation* latest = nullptr;
  for (attn::LoadOp load : map.getElement().getOps<attn::LoadOp>())
    if (Operation* node = load.getTensor().getDefiningOp(); load.getTensor() == node->getResult(0) &&
                                                            (!latest || latest->isBeforeInBlock(node)) &&
                                                            test.passesAfter(node))
      latest = node;
  if (!latest)
    return;
  latest->moveBefore(map);
  map.setEpilogue(true);
}

} // namespace samebits::passes
