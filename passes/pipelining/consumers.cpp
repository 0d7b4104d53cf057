// A consumer waits for a tile just before its first reader, and for a product just before the first use of
// its result. The trailing products of a step run on under the leading products of the next, so the matrix
// unit goes from one to the other without a gap. Groups take turns at that run of products: while one
// has the matrix unit, the others do their vector work.

#include "ir/layout.h"
#include "ir/wave.h"
#include "passes/pipelining/role.h"

namespace samebits::passes {
namespace {

bool reads(Operation& op, Value value) {
  return llvm::any_of(value.getUsers(), [&](Operation* user) { return op.isAncestor(user); });
}

SmallVector<tile::IssueOp> asynchronousOf(ArrayRef<Operation*> products) {
  SmallVector<tile::IssueOp> found;
  for (Operation* product : products)
    if (auto issued = dyn_cast<tile::IssueOp>(product))
      found.push_back(issued);
  return found;
}

class Consumers final : public Role {
public:
  Consumers(Emitter& emit, const Step& step, const Channels& channels, Turns turns, const Target& target)
      : Role(emit, step.sweep, channels), body(*sweep.getBody()), waveSize(target.waveSize),
        leading(asynchronousOf(step.leading)), trailing(asynchronousOf(step.trailing)) {
    if (!leading.empty() && !trailing.empty())
      this->turns = turns;
    if (trailing.size() > 1 && !leading.empty() && this->turns.groups > 1)
      isCrowded =
          step.resultRegisters() + std::ssize(elementsOf(tile::typeOf(trailing.back().getLhs()))) / 2 >
          target.groups.consumerRegisters(turns.groups) - target.groups.scalarRegisters / 2;
  }

private:
  bool carries(Type /*type*/) const override { return true; }

  void begin() override {
    if (turns.groups > 1)
      emit.when(eq(turns.group, turns.groups - 1), [&] { giveTurn(); });
  }

  void end() override {
    if (turns.groups > 1)
      emit.when(eq(turns.group, 0), [&] { takeTurn(); });
  }

  Operation* firstTrailing() { return trailing.empty() ? nullptr : trailing.front(); }

  void takeTurn() {
    if (turns.groups > 1)
      wave::TakeTurnOp::create(emit, turns.group.value(), turns.groups);
  }

  void giveTurn() {
    if (turns.groups == 1)
      return;
    const Scalar next =
        turns.groups == 2 ? turns.group ^ 1 : choose(eq(turns.group, turns.groups - 1), 0, turns.group + 1);
    wave::GiveTurnOp::create(emit, next.value(), turns.groups);
  }

  void copy(Operation& op) override {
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

  /// The wait for a resident tile is left to the sweep, so that classifying its tiles hides some of it.
  void acquire(tile::StageOp /*stage*/, Scalar /*use*/) override {}

  void awaitTiles(const Channel& channel, Scalar use) {
    wave::AwaitSignalOp::create(emit, channel.filled(use).value(), channel.parity(use).value());
    if (llvm::any_of(channel.rings, [](const Ring& ring) {
          return !isMapped(ring) && llvm::any_of(ring.stage->getUsers(), llvm::IsaPred<tile::IssueOp>);
        }))
      wave::ShowCopiesOp::create(emit);
    for (const Ring& ring : channel.rings)
      mapping.map(ring.stage->getResult(0), ring.bufferFor(use));
  }

  void settle(Value original) {
    mapping.map(original, tile::SettleOp::create(emit, mapping.lookup(original)).getTile());
  }

  /// Whether a step's buffer is held into the next step.
  bool isHeldOver(const Channel& channel) const {
    return !trailing.empty() && llvm::any_of(channel.readers(), [&](Operation* reader) {
      return !llvm::is_contained(leading, reader);
    });
  }

  /// Whether the next step's tile could not start to come until this step's first products have ended.
  bool isScarce(const Channel& channel) const {
    return channel.depth() == 2 && isHeldOver(channel) && !channel.rings.front().onlyTrails;
  }

  void release(const Channel& channel, Scalar use, Scalar guard) {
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

  /// Gives back the buffers of the step before `use`, if the sweep has had one.
  void releaseHeldOver(Scalar use) {
    for (const Channel& channel : channels.streamed)
      if (isHeldOver(channel))
        release(channel, use + (channel.depth() - 1), ne(use, firstUse));
  }

  /// An item that had no sweep has not waited for its tiles, and must not give them back before they land.
  void leaveResident(Scalar use) override {
    for (const Channel& channel : channels.resident) {
      wave::AwaitSignalOp::create(emit, channel.filled(use).value(), channel.parity(use).value());
      release(channel, use, emit.boolean(true));
    }
  }

  void copySweep(const Uses& before) override {
    const Scalar steps = before.streamed;
    firstUse = steps;
    for (const Channel& channel : channels.resident)
      awaitTiles(channel, before.resident);
    const Values inits = llvm::map_to_vector(llvm::enumerate(copiesOf(sweep.getInits())), [&](auto each) {
      return isAccumulator(each.index()) ? tile::SettleOp::create(emit, each.value()) : each.value();
    });
    takeTurn();
    mapping.map(sweep.getResults(), forEachStep(steps, inits, [&](Scalar use, ValueRange soFar) {
                  mapping.map(body.getArguments().drop_front(), soFar);
                  return copyStep(use);
                }));
    giveTurn();
    if (trailing.empty())
      return;
    wave::AwaitProductsOp::create(emit, 0);
    releaseHeldOver(steps + stepCount());
    for (const mlir::OpResult result : sweep.getResults())
      if (isAccumulator(result.getResultNumber()))
        settle(result);
  }

  bool isAccumulator(size_t carried) const {
    return llvm::is_contained(trailing, body.getTerminator()->getOperand(carried).getDefiningOp());
  }

  Values copyStep(Scalar use) {
    held.clear();
    hasWaited = false;
    if (turns.groups == 1 && llvm::any_of(channels.streamed, std::bind_front(&Consumers::isScarce, this)))
      awaitProducts(0, body.front(), use);
    for (Operation& op : body.without_terminator()) {
      awaitProductsFor(op, use);
      if (isa<tile::MatmulOp>(op))
        releaseUnread(op, use);
      for (const tile::IssueOp product :
           &op == firstTrailing() ? ArrayRef(trailing) : ArrayRef<tile::IssueOp>())
        settleOperands(product, &op);
      for (const Channel& channel : channels.streamed)
        if (!llvm::is_contained(held, &channel) &&
            llvm::any_of(channel.readers(), [&](Operation* reader) { return op.isAncestor(reader); })) {
          awaitTiles(channel, use);
          held.push_back(&channel);
        }
      if (auto product = dyn_cast<tile::IssueOp>(op))
        issue(product, use);
      else if (!isa<tile::StageOp>(op))
        copy(op);
    }
    releaseUnread(*body.getTerminator(), use);
    return copiesOf(body.getTerminator()->getOperands());
  }

  /// No instruction may write a product's registers between its first matrix instruction and its last.
  void settleOperands(tile::IssueOp product, Operation* now) {
    for (const Value operand : {Value(product.getLhs()), Value(product.getAccumulator())})
      if (Operation* source = operand.getDefiningOp();
          source && source->getBlock() == &body && source->isBeforeInBlock(now) &&
          !isa<tile::SplatOp, tile::StageOp, tile::IssueOp>(source) &&
          !mapping.lookup(operand).getDefiningOp<tile::SettleOp>())
        settle(operand);
  }

  void issue(tile::IssueOp product, Scalar use) {
    settleOperands(product, product);
    if (product == firstTrailing())
      takeTurn();
    emit.clone(*product, mapping);
    running.push_back(product);
    if (!leading.empty() && product == leading.back())
      giveTurn();
    // The next step needs the registers of all operands but the last one's, and those too if that is large.
    if (!trailing.empty() && product == trailing.back() && (trailing.size() > 1 || leading.empty()))
      awaitProducts(isCrowded ? 0 : 1, *product, use);
  }

  void awaitProductsFor(Operation& op, Scalar use) {
    // The matrix unit itself orders products that add to one accumulator.
    if (auto next = dyn_cast<tile::IssueOp>(op);
        next && !running.empty() && running.back() == next.getAccumulator().getDefiningOp()) {
      running.pop_back();
      return;
    }
    const auto last =
        llvm::find_if(llvm::reverse(running), [&](tile::IssueOp product) { return reads(op, product); });
    if (last != running.rend())
      awaitProducts(last - running.rbegin(), op, use);
    if (isa<tile::IssueOp>(op))
      return;
    // The toolchain believes that a product of the step before has ended only if it waits for all.
    for (auto [index, argument] : llvm::enumerate(body.getArguments().drop_front()))
      if (isAccumulator(index) && reads(op, argument)) {
        if (!hasWaited || !running.empty())
          awaitProducts(0, op, use);
        settle(argument);
      }
  }

  /// Products end in the order of their start, so the first wait of a step ends those of the step before.
  void awaitProducts(size_t stillRunning, Operation& now, Scalar use) {
    wave::AwaitProductsOp::create(emit, stillRunning);
    for (; running.size() > stillRunning; running.erase(running.begin()))
      if (!llvm::is_contained(trailing, running.front()))
        settle(running.front());
    if (!std::exchange(hasWaited, true))
      releaseHeldOver(use);
    releaseUnread(now, use);
  }

  /// Gives back the buffers whose readers all came before `op`, and have ended.
  void releaseUnread(Operation& op, Scalar use) {
    llvm::erase_if(held, [&](const Channel* channel) {
      const bool isDone = !isHeldOver(*channel) && llvm::all_of(channel->readers(), [&](Operation* reader) {
        return body.findAncestorOpInBlock(*reader)->isBeforeInBlock(&op) &&
               !llvm::is_contained(running, reader);
      });
      if (isDone)
        release(*channel, use, emit.boolean(true));
      return isDone;
    });
  }

  Block& body;
  int waveSize;
  Turns turns;
  SmallVector<tile::IssueOp> leading;
  SmallVector<tile::IssueOp> trailing;
  bool isCrowded = false;
  Scalar firstUse;
  // The state within a step.
  SmallVector<tile::IssueOp> running;
  SmallVector<const Channel*> held;
  bool hasWaited = false;
};

} // namespace

void buildConsumers(Emitter& emit, Block& code, tile::KernelOp kernel, const Step& step,
                    const Channels& channels, Turns turns, const Target& target) {
  Consumers(emit, step, channels, turns, target).build(code, kernel);
}

} // namespace samebits::passes
