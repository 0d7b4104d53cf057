// A step's vector work starts as soon as its leading product ends, while the trailing product of the step
// before still runs. With V for the vector work, and L and T for the two products:
//
//   L0   V0 L1 T0   V1 L2 T1   V2 T2
//
// The loop is left after V, so only the products' code stands more than once.

#include "passes/pipelining/consumers.h"

namespace samebits::passes {
namespace {

class Lagging final : public Consumers {
public:
  using Consumers::Consumers;

private:
  /// What goes from the vector work to the products. The step's results follow.
  enum Handed { Use, LaterBits, AreTilesThere, Operand, Results };

  Values copySteps(Scalar first) override {
    awaitTiles(leadingChannel, first);
    takeTurn();
    issueLeading(first);
    giveTurn();
    Values state = settledInits();
    state.append({first, scalarFor(sweep.getBits()).i32(), finishLeading(first, 0)});
    const Scalar end = first + stepCount();
    const Values last = emit.repeat(
        state,
        [&](ValueRange now) {
          mapping.map(body.getArguments().drop_front(), now.drop_back(3));
          now = now.take_back(3);
          const Scalar use = emit.wrap(now[0]);
          mapping.map(lead.getTile(), now[2]);
          Values handed = copyVectorWork(use, emit.wrap(now[1]), ne(use, first));
          handed.insert(handed.begin(), use + 1 < end);
          return handed;
        },
        [&](ValueRange handed) {
          const Scalar next = emit.wrap(handed[Use]) + 1;
          Values results = issueProducts(handed, /*hasNext=*/true);
          results.append({next, handed[LaterBits], finishLeading(next, 1)});
          return results;
        });
    const Values results = issueProducts(last, /*hasNext=*/false);
    wave::AwaitProductsOp::create(emit, 0);
    release(trailingChannel, emit.wrap(last[Use]), emit.boolean(true));
    return results;
  }

  const Channel& channelOf(tile::IssueOp product) const {
    return channels.find(product.getRhs().getDefiningOp<tile::StageOp>()).first;
  }

  bool shareChannel() const { return &leadingChannel == &trailingChannel; }

  void issueLeading(Scalar use) {
    mapBuffers(leadingChannel, use);
    const Value zeros = lead.getAccumulator();
    const Scalar zero = emit.f32(0);
    mapping.map(zeros, tile::SplatOp::create(emit, zeros.getType(), zero.value()).getTile());
    emit.clone(*lead, mapping);
  }

  Value finishLeading(Scalar use, int stillRunning) {
    wave::AwaitProductsOp::create(emit, stillRunning);
    settle(lead);
    if (!shareChannel())
      release(leadingChannel, use, emit.boolean(true));
    return mapping.lookup(lead.getTile());
  }

  /// That of the trailing product among the step's results.
  size_t sumIndex() const { return trail->getUses().begin()->getOperandNumber(); }

  Values copyVectorWork(Scalar use, Scalar bits, Scalar followsOne) {
    mapping.map(body.getArgument(0), emit.emit<math::CountTrailingZerosOp>(bits).value());
    Scalar areThere;
    for (Operation& op : body.without_terminator()) {
      if (isa<tile::IssueOp, tile::StageOp>(op))
        continue;
      copy(op);
      auto halfway = dyn_cast<tile::HalfwayOp>(op);
      if (!halfway)
        continue;
      wave::AwaitProductsOp::create(emit, 0);
      release(trailingChannel, use - 1, followsOne);
      settle(body.getArgument(1 + sumIndex()));
      settle(halfway.getOutput());
      areThere = leadingChannel.isFilled(use + 1);
      if (!shareChannel())
        areThere = areThere && trailingChannel.isFilled(use);
    }
    mapping.map(trail.getTile(), mapping.lookup(trail.getAccumulator()));
    Values handed{use, bits & (bits - 1), areThere, mapping.lookup(trail.getLhs())};
    handed.append(copiesOf(body.getTerminator()->getOperands()));
    return handed;
  }

  /// Returns the step's results.
  Values issueProducts(ValueRange handed, bool hasNext) {
    const Scalar use = emit.wrap(handed[Use]);
    Values results(handed.drop_front(Results));
    mapping.map(trail.getLhs(), tile::SettleOp::create(emit, handed[Operand]).getTile());
    mapping.map(trail.getAccumulator(), tile::SettleOp::create(emit, results[sumIndex()]).getTile());
    emit.when(!emit.wrap(handed[AreTilesThere]), [&] {
      if (!shareChannel())
        trailingChannel.awaitFilled(use);
      if (hasNext)
        leadingChannel.awaitFilled(use + 1);
    });
    if (leadingChannel.needsFence() || trailingChannel.needsFence())
      wave::ShowCopiesOp::create(emit);
    takeTurn();
    if (hasNext)
      issueLeading(use + 1);
    mapBuffers(trailingChannel, use);
    results[sumIndex()] = emit.clone(*trail, mapping)->getResult(0);
    giveTurn();
    return results;
  }

  tile::IssueOp lead = leading.front();
  tile::IssueOp trail = trailing.front();
  const Channel& leadingChannel = channelOf(lead);
  const Channel& trailingChannel = channelOf(trail);
};

} // namespace

std::unique_ptr<Consumers> laggingConsumers(Emitter& emit, const Step& step, const Channels& channels,
                                            Turns turns, const Target& target) {
  return std::make_unique<Lagging>(emit, step, channels, turns, target);
}

} // namespace samebits::passes
