#include "passes/tiling/runs.h"

#include "ir/halves.h"

namespace samebits::passes {

static constexpr int vectorWords = tile::vectorBytes / 4;

static int wordsInRun(Type element) {
  return Runs::length * tile::bytesOf(element) / 4;
}

std::optional<SmallVector<unsigned>> plainAxesOf(attn::LoadOp load, ArrayRef<int64_t> domain) {
  SmallVector<unsigned> axes;
  for (auto [value, dim] : llvm::zip_equal(load.getIndices(), load.getTensor().getType().getDims())) {
    auto index = withoutCasts(value).getDefiningOp<attn::IndexOp>();
    if (!index || domain[index.getAxis()] != dim)
      return std::nullopt;
    axes.push_back(index.getAxis());
  }
  return axes;
}

Runs::Runs(PlanBuilder& plan, Region& region)
    : plan(plan), region(region), domain(attn::domainOf(region.getParentOp())) {
  for (attn::LoadOp load : region.getOps<attn::LoadOp>()) {
    const Type element = load.getTensor().getType().getElementType();
    if (const auto axes = plainAxesOf(load, domain);
        axes && llvm::count(*axes, domain.size() - 1) == 1 && (element.isF32() || isShortFloat(element)))
      loads.push_back(load);
  }
}

Scalar Runs::isAligned(const View& view, size_t axis) {
  // Workspace must not be sized by its own address, and is aligned.
  const Scalar start = view.isOurs         ? view.address.emitter().i64(0)
                       : view.skew.isSet() ? view.skew
                                           : view.address;
  Scalar fits = eq(view.strides[axis], 1) && eq(start & (tile::vectorBytes - 1), 0);
  for (const size_t other : llvm::seq(view.shape.size()))
    if (other != axis)
      fits = fits && (eq(view.strides[other] * view.elementBytes() & (tile::vectorBytes - 1), 0) ||
                      view.shape[other] <= 1);
  return fits;
}

Scalar Runs::areAligned() const {
  const Scalar extent = plan.extentOf(domain.back());
  Scalar fits = extent > 0 && eq(extent % length, 0);
  for (attn::LoadOp load : loads) {
    const auto axes = plainAxesOf(load, domain).value_or(SmallVector<unsigned>());
    fits =
        fits && isAligned(plan.viewOf(load.getTensor()), llvm::find(axes, domain.size() - 1) - axes.begin());
  }
  return fits;
}

Values Runs::read(ArrayRef<Scalar> first) const {
  Emitter& emit = plan.emit;
  Values vectors;
  for (attn::LoadOp load : loads) {
    const View view = plan.viewOf(load.getTensor());
    const Scalar address =
        view.addressOf(llvm::map_to_vector(plainAxesOf(load, domain).value_or(SmallVector<unsigned>()),
                                           [&](unsigned axis) { return first[axis]; }));
    for (int word = 0; word < wordsInRun(view.element); word += vectorWords)
      vectors.push_back(emit.emit<wave::LoadOp>(Type(mlir::VectorType::get(vectorWords, emit.getI32Type())),
                                                address + word * 4, emit.boolean(true)));
  }
  return vectors;
}

Values Runs::forEach(ArrayRef<Scalar> row, Scalar first, int step, RegionCopy::Substitute other,
                     ValueRange inits, Take take) const {
  Emitter& emit = plan.emit;
  const Scalar extent = plan.extentOf(domain.back());
  auto pointAt = [&](Scalar index) {
    return llvm::to_vector(llvm::concat<const Scalar>(row, ArrayRef(index)));
  };
  auto withRunAt = [&](ValueRange carried, Scalar start) {
    return llvm::to_vector(
        llvm::concat<Value>(Values(carried), read(pointAt(minOf(start, extent - length)))));
  };
  Values results =
      emit.loop(first, extent, step, withRunAt(inits, first), [&](Scalar start, ValueRange soFar) {
        const Values ahead = withRunAt({}, start + step);
        DenseMap<Operation*, Scalars> fetched;
        const Scalars vectors = emit.wrap(soFar.drop_front(inits.size()));
        const Scalar* vector = vectors.begin();
        for (attn::LoadOp load : loads) {
          const Type element = load.getTensor().getType().getElementType();
          for (Scalars& elements = fetched[load]; elements.size() < length; ++vector)
            for (const int index : llvm::seq(vectorWords)) {
              const Scalar word =
                  emit.emit<wave::ExtractOp>(Type(emit.getI32Type()), *vector, uint32_t(index));
              if (element.isF32())
                elements.push_back(word.bitcast(element));
              else
                elements.append({widenHalf(element, word, 0), widenHalf(element, word, 1)});
            }
        }
        const Scalars elements = llvm::map_to_vector(llvm::seq(length), [&](int offset) {
          return plan.evaluateAt(region, pointAt(start + offset),
                                 [&](Operation* op, ValueRange x) -> std::optional<Values> {
                                   return fetched.contains(op) ? Values{fetched[op][offset]} : other(op, x);
                                 })[0];
        });
        Values next = take(start, elements, soFar.take_front(inits.size()));
        next.append(ahead);
        return next;
      });
  results.truncate(inits.size());
  return results;
}

void Runs::write(const View& view, ArrayRef<Scalar> first, ArrayRef<Scalar> elements) {
  Emitter& emit = view.address.emitter();
  Values words;
  for (int index = 0; index < length; index += 4 / view.elementBytes())
    words.push_back(view.element.isF32() ? elements[index].bitcast(emit.getI32Type())
                                         : roundPair(view.element, elements[index], elements[index + 1]));
  for (size_t word = 0; word < words.size(); word += vectorWords)
    wave::StoreOp::create(emit, (view.addressOf(first) + word * 4).value(),
                          wave::PackOp::create(emit, mlir::VectorType::get(vectorWords, emit.getI32Type()),
                                               ArrayRef(words).slice(word, vectorWords)));
}

} // namespace samebits::passes
