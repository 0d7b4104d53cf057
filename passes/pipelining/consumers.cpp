// A consumer waits for a tile just before its first reader, and for a product just before the first use of
// its result. The trailing products of a step run on under the leading products of the next, so the matrix
// unit goes from one to the other without a gap. Two groups take turns at that run of products: while one
// has the matrix unit, the other does its vector work.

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
  Consumers(Emitter& emit, const Step& step, const Rings& rings, Scalar group, int waveSize)
      : Role(emit, step.sweep, rings), body(*sweep.getBody()), waveSize(waveSize),
        leading(asynchronousOf(step.leading)), trailing(asynchronousOf(step.trailing)) {
    if (!leading.empty() && !trailing.empty())
      this->group = group;
  }

private:
  bool carries(Type /*type*/) const override { return true; }

  void begin() override {
    if (group.isSet())
      emit.when(ne(group, 0), [&] { giveTurn(); });
  }

  void end() override {
    if (group.isSet())
      emit.when(eq(group, 0), [&] { takeTurn(); });
  }

  Operation* firstTrailing() { return trailing.empty() ? nullptr : trailing.front(); }

  void takeTurn() {
    if (group.isSet())
      wave::TakeTurnOp::create(emit, group.value());
  }

  void giveTurn() {
    if (group.isSet())
      wave::GiveTurnOp::create(emit, (group ^ 1).value());
  }

  void copy(Operation& op) override { emit.clone(op, mapping); }

  /// The wait for a resident tile is left to the sweep, so that classifying its tiles hides some of it.
  void acquire(const SignalledRing& /*ring*/, Scalar /*use*/) override {}

  void awaitTile(const SignalledRing& ring, Scalar use) {
    wave::AwaitSignalOp::create(emit, ring.filled(use).value(), ring.parity(use).value());
    if (!ring.isMapped() && llvm::any_of(ring.stage->getUsers(), llvm::IsaPred<tile::IssueOp>))
      wave::ShowCopiesOp::create(emit);
    mapping.map(ring.stage->getResult(0), ring.bufferFor(use));
  }

  void settle(Value original) {
    mapping.map(original, tile::SettleOp::create(emit, mapping.lookup(original)).getTile());
  }

  /// Whether a step's buffer is held into the next step.
  bool isHeldOver(const SignalledRing& ring) const {
    return !trailing.empty() && llvm::any_of(ring.stage->getUsers(), [&](Operation* reader) {
      return !llvm::is_contained(leading, reader);
    });
  }

  void release(const SignalledRing& ring, Scalar use, Scalar guard) {
    if (ring.isMulticast()) {
      const Scalar lane = emit.emit<wave::ThreadOp>() % waveSize;
      wave::SignalInOp::create(emit, ring.drained(use).value(), (lane & 1).value(),
                               (guard && lane < 2).value());
      return;
    }
    if (!ring.isReadByLanes()) // The lane's number would take a register through the sweep.
      guard = guard && emit.emit<wave::ElectOp>();
    wave::SignalOp::create(emit, ring.drained(use).value(), guard.value());
  }

  /// Gives back the buffers of the step before `use`, if the sweep has had one.
  void releaseHeldOver(Scalar use) {
    for (const SignalledRing& ring : rings.streamed)
      if (isHeldOver(ring))
        release(ring, use + (ring.depth - 1), ne(use, firstUse));
  }

  /// An item that had no sweep has not waited for its tiles, and must not give them back before they land.
  void leaveResident(Scalar use) override {
    for (const SignalledRing& ring : rings.resident) {
      wave::AwaitSignalOp::create(emit, ring.filled(use).value(), ring.parity(use).value());
      release(ring, use, emit.boolean(true));
    }
  }

  void copySweep(const Uses& before) override {
    const Scalar steps = before.streamed;
    firstUse = steps;
    for (const SignalledRing& ring : rings.resident)
      awaitTile(ring, before.resident);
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
    for (Operation& op : body.without_terminator()) {
      awaitProductsFor(op, use);
      for (const tile::IssueOp product :
           &op == firstTrailing() ? ArrayRef(trailing) : ArrayRef<tile::IssueOp>())
        settleOperands(product, &op);
      for (const SignalledRing& ring : rings.streamed)
        if (reads(op, ring.stage->getResult(0)) && !llvm::is_contained(held, &ring)) {
          awaitTile(ring, use);
          held.push_back(&ring);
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
          !isa<tile::SplatOp, tile::StageOp>(source) &&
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
    // The next step needs the registers of all operands but the last one's.
    if (!trailing.empty() && product == trailing.back() && (trailing.size() > 1 || leading.empty()))
      awaitProducts(1, *product, use);
  }

  void awaitProductsFor(Operation& op, Scalar use) {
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
    llvm::erase_if(held, [&](const SignalledRing* ring) {
      const bool isDone = !isHeldOver(*ring) && llvm::all_of(ring->stage->getUsers(), [&](Operation* reader) {
        return body.findAncestorOpInBlock(*reader)->isBeforeInBlock(&op) &&
               !llvm::is_contained(running, reader);
      });
      if (isDone)
        release(*ring, use, emit.boolean(true));
      return isDone;
    });
  }

  Block& body;
  int waveSize;
  Scalar group;
  SmallVector<tile::IssueOp> leading;
  SmallVector<tile::IssueOp> trailing;
  Scalar firstUse;
  // The state within a step.
  SmallVector<tile::IssueOp> running;
  SmallVector<const SignalledRing*> held;
  bool hasWaited = false;
};

} // namespace

void buildConsumers(Emitter& emit, Block& code, tile::KernelOp kernel, const Step& step, const Rings& rings,
                    Scalar group, int waveSize) {
  Consumers(emit, step, rings, group, waveSize).build(code, kernel);
}

} // namespace samebits::passes
