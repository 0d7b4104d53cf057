#include "passes/tiling/plan_builder.h"

#include "ir/halves.h"

namespace samebits::passes {

/// A grid's threads must number under 2^32.
static constexpr int64_t maxGridThreads = (int64_t{1} << 32) - 1024;
static constexpr int pointThreads = 256;

Scalars indicesIn(ArrayRef<Scalar> domain, Scalar point) {
  Scalars indices(domain.size());
  for (size_t axis = indices.size(); axis-- > 0;) {
    const Scalar rest = axis == 0 ? point.emitter().i64(0) : point / domain[axis];
    indices[axis] = point - rest * domain[axis];
    point = rest;
  }
  return indices;
}

PlanBuilder::PlanBuilder(tile::PlanOp plan, const Target& target) : emit(plan), target(target), plan(plan) {
  emit.setInsertionPointToEnd(plan.getBody());
}

/// Only what the forward pass must keep goes to the saved block, so tables are made again.
void PlanBuilder::startBackward() {
  isBackward = true;
  made.clear();
}

Scalar PlanBuilder::host(const HostQuery& query) {
  Scalar& value = hostValues[query];
  if (value.isSet())
    return value;
  const Emitter::InsertionGuard guard(emit);
  emit.setInsertionPointToStart(plan.getBody());
  auto op = tile::HostOp::create(emit, query.kind, query.id);
  if (query.factor != 0)
    op.setFactorAttr(emit.getF64FloatAttr(query.factor));
  if (!query.message.empty())
    op.setMessage(query.message);
  value = emit.wrap(op);
  if (query.kind == tile::HostValue::Size)
    require(value <= attn::maxNamedSize, "a named size is over the limit of 2^48");
  return value;
}

void PlanBuilder::leaveKernel() {
  emit.setInsertionPoint(plan.getBody()->findAncestorOpInBlock(*emit.getBlock()->getParentOp()));
}

Scalar PlanBuilder::extentOf(int64_t dim) {
  return attn::isLiteral(dim) ? emit.i64(dim) : host({.kind = tile::HostValue::Size, .id = uint32_t(~dim)});
}

Scalars PlanBuilder::shapeOf(ArrayRef<int64_t> dims) {
  return llvm::map_to_vector(dims, [&](int64_t dim) { return extentOf(dim); });
}

View PlanBuilder::callersTensor(attn::TensorType type, int id, bool gradient) {
  auto host = [&](tile::HostValue kind, uint32_t axis) {
    return emit.emit<tile::HostOp>(kind, uint32_t(id), axis, gradient);
  };
  View view{type.getElementType(), host(tile::HostValue::Address, 0), shapeOf(type.getDims())};
  for (int axis = 0; axis < type.getRank(); ++axis)
    view.strides.push_back(host(tile::HostValue::Stride, axis));
  return view;
}

View PlanBuilder::allocate(Type element, ArrayRef<Scalar> shape) {
  return allocateIf(emit.boolean(true), element, shape);
}

View PlanBuilder::allocateIf(Scalar needed, Type element, ArrayRef<Scalar> shape) {
  const Scalar bytes = choose(needed, productOf(emit, shape) * tile::bytesOf(element), 0);
  return View::contiguous(element, emit.emit<tile::AllocateOp>(bytes), shape);
}

View PlanBuilder::define(Value result) {
  const attn::TensorType type = attn::typeOf(result);
  for (Operation* user : result.getUsers())
    if (auto output = dyn_cast<attn::OutputOp>(user); output && output.getGradient() == isBackward)
      return views[result] = callersTensor(type, static_cast<int>(output.getId()), isBackward);
  for (Operation* user : result.getUsers())
    if (auto view = dyn_cast<attn::ViewOp>(user); view && view.getInverse()) {
      const View inside = define(view.getOut()).reindexed(view.getSteps(), shapeOf(type.getDims()));
      return views[result] = inside;
    }
  for (Operation* user : result.getUsers())
    if (auto join = dyn_cast<attn::JoinOp>(user)) {
      const View whole = isDefined(join) ? viewOf(join) : define(join);
      return views[result] = whole.columns(emit.i64(join.firstColumnOf(result)), type.getDims().back());
    }
  return views[result] = allocate(type.getElementType(), shapeOf(type.getDims()));
}

View PlanBuilder::once(StringRef name, const Values& sources, function_ref<View()> make) {
  for (const auto& [madeName, madeFrom, view] : made)
    if (madeName == name && madeFrom == sources)
      return view;
  return std::get<View>(made.emplace_back(name.str(), sources, make()));
}

void PlanBuilder::require(Scalar condition, StringRef message) {
  if (condition.constant() != 1)
    tile::RequireOp::create(emit, condition.value(), message, isBackward);
}

void PlanBuilder::requireLaunchable(Scalar workgroups, int waves) {
  require(workgroups <= maxGridThreads / (waves * target.waveSize),
          "the tensors need more workgroups than one launch has");
}

void PlanBuilder::dispatch(StringRef label, Scalar workgroups, int waves, function_ref<void(Scalar)> body,
                           int sharedBytes, bool paired) {
  if (workgroups.constant() == 0)
    return;
  requireLaunchable(workgroups, waves);
  auto op = tile::DispatchOp::create(emit, label, workgroups.value(), waves, isBackward, paired, sharedBytes);
  emit.fill(op.getCode(), {}, [&](Block&) { body(emit.emit<wave::WorkgroupOp>()); });
}

void PlanBuilder::forWork(StringRef label, Scalar items, const Schedule& schedule,
                          function_ref<void(Scalar)> body) {
  if (items.constant() == 0)
    return;
  requireLaunchable(items, schedule.waves);
  Value counter;
  if (schedule.drawsItems()) {
    const View word = allocate(emit.getI32Type(), choose(items > target.computeUnits, emit.i64(1), 0));
    clear(word);
    counter = word.address;
  }
  auto op = tile::ForWorkOp::create(emit, label, items.value(), counter, schedule.waves, isBackward,
                                    schedule.paired, schedule.mayPersist && !counter);
  emit.fill(op.getCode(), emit.getI32Type(), [&](Block& code) { body(emit.wrap(code.getArgument(0))); });
}

void PlanBuilder::forEachPoint(StringRef label, ArrayRef<Scalar> domain,
                               function_ref<void(ArrayRef<Scalar>)> body) {
  run(label, {{Scalars(domain), body}}, emit.boolean(true));
}

void PlanBuilder::run(StringRef label, const Jobs& jobs, Scalar needed) {
  if (jobs.empty())
    return;
  const Scalars counts =
      llvm::map_to_vector(jobs, [&](const Job& job) { return productOf(emit, job.domain); });
  Scalar most = counts.front();
  for (const Scalar count : llvm::drop_begin(counts))
    most = maxOf(most, count);
  const Scalar workgroups =
      minOf(ceilDiv(choose(needed, most, 0), pointThreads), maxGridThreads / pointThreads);
  dispatch(label, workgroups, pointThreads / target.waveSize, [&](Scalar workgroup) {
    const Scalar first = (workgroup * pointThreads + emit.emit<wave::ThreadOp>()).unsignedI64();
    for (auto [job, count] : llvm::zip_equal(jobs, counts))
      emit.forEach(first, count, workgroups * pointThreads,
                   [&](Scalar point) { job.body(indicesIn(job.domain, point)); });
  });
}

Scalar PlanBuilder::wave() {
  return emit.emit<wave::UniformOp>(emit.emit<wave::ThreadOp>()) / target.waveSize;
}

Scalar PlanBuilder::lane() {
  return emit.emit<wave::ThreadOp>() & (target.waveSize - 1);
}

Scalar PlanBuilder::errorCode(const std::string& message) {
  return host({.kind = tile::HostValue::ErrorCode, .message = message}).i32();
}

void PlanBuilder::report(Scalar code) {
  wave::ReportOp::create(emit, host({.kind = tile::HostValue::ErrorWord}).value(), code.value());
}

Scalar PlanBuilder::elementOnHost(attn::InputOp input) {
  const Scalar bits = host({.kind = tile::HostValue::Element, .id = input.getId()});
  const Type element = input.getType().getElementType();
  const Scalar stored = bits.to(emit.getIntegerType(8 * tile::bytesOf(element)));
  if (isShortFloat(element))
    return widenHalf(element, bits.i32(), 0);
  return element.isFloat() ? stored.bitcast(element) : stored.to(attn::scalarTypeOf(element));
}

Scalar PlanBuilder::argument(Scalar value) {
  return emit.emit<tile::ArgumentOp>(value);
}

void PlanBuilder::copy(Scalar needed, const View& from, const View& to) {
  // All copies of one rank and element size share a kernel.
  auto anonymous = [&](const View& view) {
    const View ranked = view.rank() == 0 ? view.repeated(emit.i64(1)) : view;
    auto arguments = [&](ArrayRef<Scalar> values) {
      return llvm::map_to_vector(values, [&](Scalar x) { return argument(x); });
    };
    return View{emit.getIntegerType(8 * view.elementBytes()), argument(view.address), arguments(ranked.shape),
                arguments(ranked.strides)};
  };
  const View source = anonymous(from);
  View destination = anonymous(to);
  destination.shape.front() = argument(choose(needed, destination.shape.front(), 0));
  forEachPoint("copy", destination.shape, [&](ArrayRef<Scalar> indices) {
    destination.write(indices, source.read(indices, indices.back() < source.shape.back()));
  });
}

void PlanBuilder::clear(const View& contiguous) {
  const Scalar words = argument(productOf(emit, contiguous.shape) * (contiguous.elementBytes() / 4));
  const View view = View::contiguous(emit.getI32Type(), contiguous.address, words);
  forEachPoint("clear", words, [&](ArrayRef<Scalar> index) { view.write(index, emit.i32(0)); });
}

Scalars PlanBuilder::evaluate(Region& region, RegionCopy::Substitute leaf) {
  auto substitute = [&](Operation* op, ValueRange operands) -> std::optional<Values> {
    if (std::optional<Values> replaced = leaf(op, operands))
      return replaced;
    if (auto size = dyn_cast<attn::SizeOp>(op))
      return Values{extentOf(~int64_t{size.getId()})};
    if (auto load = dyn_cast<attn::LoadOp>(op); load && attn::isOnHost(load.getTensor()))
      return Values{elementOnHost(load.getTensor().getDefiningOp<attn::InputOp>())};
    if (auto load = dyn_cast<attn::LoadOp>(op))
      return Values{viewOf(load.getTensor()).read(emit.wrap(operands.drop_front(2)), emit.wrap(operands[1]))};
    if (auto round = dyn_cast<attn::RoundOp>(op)) {
      const Scalar value = emit.wrap(operands[0]);
      return Values{widenHalf(round.getThrough(), roundPair(round.getThrough(), value, value), 0)};
    }
    return std::nullopt;
  };
  return RegionCopy(emit, region, substitute).results();
}

Scalars PlanBuilder::evaluateAt(Region& region, ArrayRef<Scalar> point, RegionCopy::Substitute other) {
  return evaluate(region, [&](Operation* op, ValueRange operands) -> std::optional<Values> {
    if (auto index = dyn_cast<attn::IndexOp>(op))
      return Values{point[index.getAxis()]};
    return other ? other(op, operands) : std::nullopt;
  });
}

} // namespace samebits::passes
