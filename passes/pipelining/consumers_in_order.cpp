// A consumer waits for a tile just before its first reader, and for a product just before the first use of
// its result. The trailing products of a step run on under the leading products of the next, so the matrix
// unit goes from one to the other without a gap.

#include "ir/layout.h"
#include "ir/module.h"
#include "passes/pipelining/consumers.h"

namespace samebits::passes {
namespace {

bool reads(Operation& op, Value value) {
  return llvm::any_of(value.getUsers(), [&](Operation* user) { return op.isAncestor(user); });
}

class InOrder final : public Consumers {
public:
  InOrder(Emitter& emit, const Step& step, const Channels& channels, Turns turns, const Target& target)
      : Consumers(emit, step, channels, turns, target) {
    if (trailing.size() > 1 && !leading.empty() && this->turns.groups > 1)
      isCrowded =
          step.resultRegisters() + std::ssize(elementsOf(tile::typeOf(trailing.back().getLhs()))) / 2 >
          target.groups.consumerRegisters(turns.groups) - target.groups.scalarRegisters / 2;
  }

private:
  Operation* firstTrailing() { return trailing.empty() ? nullptr : trailing.front(); }

  /// Whether a step's buffer is held into the next step.
  bool isHeldOver(const Channel& channel) const {
    return !trailing.empty() && llvm::any_of(channel.readers(), [&](Operation* reader) {
      return !llvm::is_contained(leading, reader);
    });
  }

  /// Whether the next step's tile could not start to come until this step's first products have ended.
  bool isScarce(const Channel& channel) const {
    return channel.depth == 2 && isHeldOver(channel) && !channel.rings.front().onlyTrails;
  }

  /// A tile with one buffer comes late, and the other group should multiply meanwhile.
  bool endsTurn(tile::IssueOp product) const {
    const bool comesLate =
        llvm::any_of(channels.streamed, [](const Channel& channel) { return channel.depth == 1; });
    return !leading.empty() && product == (comesLate ? leading.front() : leading.back());
  }

  /// Gives back the buffers of the step before `use`, if the sweep has had one.
  void releaseHeldOver(Scalar use) {
    for (const Channel& channel : channels.streamed)
      if (isHeldOver(channel))
        release(channel, use + (channel.depth - 1), ne(use, firstUse));
  }

  Values copySteps(Scalar first) override {
    const Values inits = settledInits();
    firstUse = first;
    takeTurn();
    const Values results = forEachStep(first, inits, [&](Scalar use, ValueRange soFar) {
      mapping.map(body.getArguments().drop_front(), soFar);
      return copyStep(use);
    });
    giveTurn();
    if (!trailing.empty()) {
      wave::AwaitProductsOp::create(emit, 0);
      releaseHeldOver(first + stepCount());
    }
    return results;
  }

  Values copyStep(Scalar use) {
    held.clear();
    hasWaited = false;
    const bool holdsScarce = llvm::any_of(channels.streamed, std::bind_front(&InOrder::isScarce, this));
    if (holdsScarce && turns.groups == 1)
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
          // That frees the last step's buffers, which the producer needs while the consumers wait for it.
          if (holdsScarce && !hasWaited && !running.empty())
            awaitProducts(running.size(), op, use);
          awaitTiles(channel, use);
          held.push_back(&channel);
        }
      if (auto product = dyn_cast<tile::IssueOp>(op))
        issue(product, use);
      else if (waitsHalfway(op))
        copyWithWaits(op);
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
    if (endsTurn(product))
      giveTurn();
    // The next step needs the registers of all operands but the last one's, and those too if that is large.
    if (!trailing.empty() && product == trailing.back() && (trailing.size() > 1 || leading.empty()))
      awaitProducts(isCrowded ? 0 : 1, *product, use);
  }

  static bool waitsHalfway(Operation& op) { return anyIn(&op, llvm::IsaPred<tile::HalfwayOp>); }

  /// Copies a branch, each of whose arms waits for the last product on its way.
  void copyWithWaits(Operation& branch) {
    Value product = mapping.lookup(running.pop_back_val().getTile());
    emit.clone(branch, mapping)->walk([&](tile::HalfwayOp halfway) {
      Emitter after(halfway->getNextNode());
      wave::AwaitProductsOp::create(after, 0);
      auto settled = tile::SettleOp::create(after, product);
      product.replaceUsesWithIf(settled, [&](mlir::OpOperand& use) {
        return use.getOwner() != settled && halfway->getBlock()->findAncestorOpInBlock(*use.getOwner());
      });
    });
  }

  void awaitProductsFor(Operation& op, Scalar use) {
    if (waitsHalfway(op))
      return awaitProducts(1, op, use);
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

  bool isCrowded = false;
  Scalar firstUse;
  // The state within a step.
  SmallVector<tile::IssueOp> running;
  SmallVector<const Channel*> held;
  bool hasWaited = false;
};

} // namespace

std::unique_ptr<Consumers> consumersInOrder(Emitter& emit, const Step& step, const Channels& channels,
                                            Turns turns, const Target& target) {
  return std::make_unique<InOrder>(emit, step, channels, turns, target);
}

} // namespace samebits::passes
