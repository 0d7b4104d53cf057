#include "passes/pipelining/consumers.h"

namespace samebits::passes {

static SmallVector<tile::IssueOp> asynchronousOf(ArrayRef<Operation*> products) {
  SmallVector<tile::IssueOp> found;
  for (Operation* product : products)
    if (auto issued = dyn_cast<tile::IssueOp>(product))
      found.push_back(issued);
  return found;
}

Consumers::Consumers(Emitter& emit, const Step& step, const Channels& channels, Turns turns,
                     const Target& target)
    : Role(emit, step.sweep, channels), body(*sweep.getBody()), leading(asynchronousOf(step.leading)),
      trailing(asynchronousOf(step.trailing)), waveSize(target.waveSize) {
  if (!leading.empty() && !trailing.empty())
    this->turns = turns;
}

bool Consumers::isAccumulator(size_t carried) const {
  return llvm::is_contained(trailing, body.getTerminator()->getOperand(carried).getDefiningOp());
}

void Consumers::begin() {
  if (turns.groups > 1)
    emit.when(eq(turns.group, turns.groups - 1), [&] { giveTurn(); });
}

void Consumers::end() {
  if (turns.groups > 1)
    emit.when(eq(turns.group, 0), [&] { takeTurn(); });
}

void Consumers::takeTurn() {
  if (turns.groups > 1)
    wave::TakeTurnOp::create(emit, turns.group.value(), turns.groups);
}

void Consumers::giveTurn() {
  if (turns.groups == 1)
    return;
  const Scalar next =
      turns.groups == 2 ? turns.group ^ 1 : choose(eq(turns.group, turns.groups - 1), 0, turns.group + 1);
  wave::GiveTurnOp::create(emit, next.value(), turns.groups);
}

void Consumers::copy(Operation& op) {
  if (isForProducer(op))
    return;
  // A product in a branch ends there.
  emit.clone(op, mapping)->walk([&](tile::IssueOp product) {
    if (llvm::any_of(product->getUsers(), llvm::IsaPred<tile::IssueOp>))
      return;
    Emitter after(product->getNextNode());
    wave::AwaitProductsOp::create(after, 0);
    auto settled = tile::SettleOp::create(after, product.getTile());
    product.getTile().replaceAllUsesExcept(settled, settled);
  });
}

void Consumers::awaitTiles(const Channel& channel, Scalar use) {
  channel.awaitFilled(use);
  if (channel.needsFence())
    wave::ShowCopiesOp::create(emit);
  mapBuffers(channel, use);
}

void Consumers::mapBuffers(const Channel& channel, Scalar use) {
  for (const Ring& ring : channel.rings)
    mapping.map(ring.stage->getResult(0), ring.bufferFor(use));
}

void Consumers::release(const Channel& channel, Scalar use, Scalar guard) {
  if (channel.isMulticast()) {
    const Scalar lane = emit.emit<wave::ThreadOp>() % waveSize;
    wave::SignalInOp::create(emit, channel.drained(use).value(), (lane & 1).value(),
                             (guard && lane < 2).value());
    return;
  }
  if (!llvm::all_of(channel.readers(), llvm::IsaPred<tile::IssueOp>))
    wave::MeetLanesOp::create(emit);
  // One lane speaks for its wave. Its number would take a register through the sweep.
  wave::SignalOp::create(emit, channel.drained(use).value(), (guard && emit.emit<wave::ElectOp>()).value());
}

void Consumers::settle(Value original) {
  mapping.map(original, tile::SettleOp::create(emit, mapping.lookup(original)).getTile());
}

/// An item that had no sweep has not waited for its tiles, and must not give them back before they land.
void Consumers::leaveResident(Scalar use) {
  for (const Channel& channel : channels.resident) {
    channel.awaitFilled(use);
    release(channel, use, emit.boolean(true));
  }
}

Values Consumers::settledInits() {
  return llvm::map_to_vector(llvm::enumerate(copiesOf(sweep.getInits())), [&](auto each) {
    return isAccumulator(each.index()) ? tile::SettleOp::create(emit, each.value()) : each.value();
  });
}

void Consumers::copySweep(const Uses& before) {
  for (const Channel& channel : channels.resident)
    awaitTiles(channel, before.resident);
  mapping.map(sweep.getResults(), copySteps(before.streamed));
  for (const mlir::OpResult result : sweep.getResults())
    if (isAccumulator(result.getResultNumber()))
      settle(result);
}

void buildConsumers(Emitter& emit, Block& code, tile::KernelOp kernel, const Step& step,
                    const Channels& channels, Turns turns, const Target& target) {
  const auto make = tile::SweepOp(step.sweep).getLags() ? laggingConsumers : consumersInOrder;
  make(emit, step, channels, turns, target)->build(code, kernel);
}

} // namespace samebits::passes
