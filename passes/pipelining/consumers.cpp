// A consumer waits for a tile just before its first reader, and for a product just before the first use of
// its result. The trailing products of a step run on under the leading products of the next, so the matrix
// unit goes from one to the other without a gap. Two groups take turns at that run of products: while one
// has the matrix unit, the other does its vector work.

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
  Consumers(Emitter& emit, const Step& step, const Rings& rings, Scalar group, const Target& target)
      : Role(emit, step.sweep, rings), body(*sweep.getBody()), waveSize(target.waveSize),
        leading(asynchronousOf(step.leading)), trailing(asynchronousOf(step.trailing)) {
    if (!leading.empty() && !trailing.empty())
      this->group = group;
    defers = !leading.empty() && !trailing.empty() && canDefer(target) && getenv("SB_D");
    awaitsEarly = this->group.isSet() && !defers && getenv("SB_E");
  }

private:
  bool canDefer(const Target& target) {
    size_t registers = 0;
    for (tile::IssueOp product : llvm::concat<tile::IssueOp>(leading, trailing))
      registers += elementsOf(product.getType()).size();
    for (tile::IssueOp product : trailing) {
      if (!product.getLhs().getDefiningOp<tile::ConvertOp>() ||
          !llvm::is_contained(body.getTerminator()->getOperands(), product.getTile()))
        return false;
      registers += elementsOf(tile::typeOf(product.getLhs())).size() / 2;
    }
    return std::cmp_less_equal(registers, target.groups.tileRegisters);
  }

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
    if (!ring.isReadByLanes())
      guard = guard && eq(emit.emit<wave::ThreadOp>() % waveSize, 0);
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
    if (defers)
      return copyDeferredSweep(inits);
    if (awaitsEarly)
      awaitLeadingTiles(steps);
    takeTurn();
    mapping.map(sweep.getResults(), forEachStep(steps, inits, [&](Scalar use, ValueRange soFar) {
                  mapping.map(body.getArguments().drop_front(), soFar);
                  return copyStep(use);
                }));
    giveTurn();
    if (!trailing.empty())
      finishSweep();
  }

  bool isReadByLeading(const SignalledRing& ring) const {
    return llvm::any_of(ring.stage->getUsers(),
                        [&](Operation* reader) { return llvm::is_contained(leading, reader); });
  }

  void awaitLeadingTiles(Scalar use) {
    for (const SignalledRing& ring : rings.streamed)
      if (isReadByLeading(ring))
        awaitTile(ring, use);
  }

  size_t slotOf(tile::IssueOp product) const {
    const auto yielded = body.getTerminator()->getOperands();
    return llvm::find(yielded, product.getTile()) - yielded.begin();
  }

  /// `carried` has the accumulators in their places, and ends with the other operands.
  Values issueDeferred(ValueRange carried, Scalar use) {
    return llvm::map_to_vector(llvm::seq(trailing.size()), [&](size_t number) -> Value {
      tile::IssueOp product = trailing[number];
      return tile::IssueOp::create(emit, carried.take_back(trailing.size())[number],
                                   rings.find(product.getRhs())->bufferFor(use), carried[slotOf(product)],
                                   product.getByRows());
    });
  }

  void copyDeferredSweep(Values inits) {
    for (tile::IssueOp product : trailing) {
      auto rounding = product.getLhs().getDefiningOp<tile::ConvertOp>();
      inits.push_back(tile::ConvertOp::create(
          emit, rounding.getType(),
          tile::SplatOp::create(emit, rounding.getInput().getType(), emit.f32(0).value())));
    }
    Values last = forEachStep(firstUse, inits, [&](Scalar use, ValueRange soFar) {
      mapping.map(body.getArguments().drop_front(), soFar);
      return copyDeferredStep(use, soFar);
    });
    takeTurn();
    for (auto [product, sum] : llvm::zip_equal(trailing, issueDeferred(last, firstUse + stepCount() - 1)))
      last[slotOf(product)] = sum;
    giveTurn();
    mapping.map(sweep.getResults(), last);
    finishSweep();
  }

  Values copyDeferredStep(Scalar use, ValueRange carried) {
    held.clear();
    Values operands;
    for (const SignalledRing& ring : rings.streamed)
      if (isReadByLeading(ring))
        held.push_back(&ring);
    awaitLeadingTiles(use);
    for (Operation& op : body.without_terminator()) {
      const bool isTrailing = llvm::is_contained(trailing, &op);
      const bool needsTrailing = llvm::any_of(trailing, [&](tile::IssueOp product) {
        return &op == product.getLhs().getDefiningOp() || reads(op, body.getArgument(1 + slotOf(product)));
      });
      if (needsTrailing && !running.empty()) {
        for (const Value result : body.getTerminator()->getOperands())
          if (result.getDefiningOp() && mapping.contains(result) &&
              isa<tile::RegistersType>(result.getType()))
            settle(result);
        if (isa<tile::ConvertOp>(op))
          settle(op.getOperand(0));
        // The loop of this wait keeps ptxas from moving the next one ahead of the vector work.
        const SignalledRing* next = rings.find(trailing.front().getRhs());
        if (!getenv("SB_S")) {
          awaitTile(*next, use);
          if (!llvm::is_contained(held, next))
            held.push_back(next);
        }
        awaitProducts(0, op, use);
        releaseHeldOver(use);
        for (const tile::IssueOp product : trailing)
          settle(body.getArgument(1 + slotOf(product)));
      }
      const auto last =
          llvm::find_if(llvm::reverse(running), [&](tile::IssueOp product) { return reads(op, product); });
      if (last != running.rend())
        awaitProducts(last - running.rbegin(), op, use);
      for (const SignalledRing& ring : rings.streamed)
        if (reads(op, ring.stage->getResult(0)) && !llvm::is_contained(held, &ring)) {
          awaitTile(ring, use);
          held.push_back(&ring);
        }
      if (isTrailing) {
        auto product = cast<tile::IssueOp>(op);
        settleOperands(product, product);
        operands.push_back(mapping.lookup(product.getLhs()));
        mapping.map(product.getTile(), mapping.lookup(product.getAccumulator()));
      } else if (auto product = dyn_cast<tile::IssueOp>(op)) {
        if (product == leading.front())
          takeTurn();
        emit.clone(op, mapping);
        running.push_back(product);
        if (product == leading.back()) {
          const Values sums = emit.either(
              ne(use, firstUse), [&] { return issueDeferred(carried, use - 1); },
              [&] {
                return llvm::map_to_vector(trailing, [&](tile::IssueOp each) {
                  wave::EndProductOp::create(emit);
                  return carried[slotOf(each)];
                });
              });
          for (auto [each, sum] : llvm::zip_equal(trailing, sums))
            mapping.map(body.getArgument(1 + slotOf(each)), sum);
          running.append(trailing);
          giveTurn();
        }
      } else if (!isa<tile::StageOp>(op)) {
        copy(op);
      }
    }
    Values next = copiesOf(body.getTerminator()->getOperands());
    next.append(operands);
    return next;
  }

  void finishSweep() {
    wave::AwaitProductsOp::create(emit, 0);
    releaseHeldOver(firstUse + stepCount());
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
          if (awaitsEarly && isReadByLeading(ring))
            mapping.map(ring.stage->getResult(0), ring.bufferFor(use));
          else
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
    if (product == firstTrailing() && awaitsEarly)
      emit.when(use + 1 < firstUse + stepCount(), [&] {
        for (const SignalledRing& ring : rings.streamed)
          if (isReadByLeading(ring)) {
            const Value own = mapping.lookup(ring.stage->getResult(0));
            awaitTile(ring, use + 1);
            mapping.map(ring.stage->getResult(0), own);
          }
      });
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
    if (!std::exchange(hasWaited, true) && !defers)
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
  bool defers = false;
  bool awaitsEarly = false;
};

} // namespace

void buildConsumers(Emitter& emit, Block& code, tile::KernelOp kernel, const Step& step, const Rings& rings,
                    Scalar group, const Target& target) {
  Consumers(emit, step, rings, group, target).build(code, kernel);
}

} // namespace samebits::passes
