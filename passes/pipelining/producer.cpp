// The producer keeps the scalar code that leads to each stage, and nothing else.

#include "ir/wave.h"
#include "passes/kernel/panels.h"
#include "passes/pipelining/role.h"

namespace samebits::passes {
namespace {

class Producer final : public Role {
public:
  Producer(Emitter& emit, tile::SweepOp sweep, const Channels& channels, const Target& target)
      : Role(emit, sweep, channels), target(target) {}

private:
  /// Positions, such as the last origin. Tiles, and flags about them, are the consumers'.
  bool carries(Type type) const override { return type.isInteger(32); }
  void end() override { wave::AwaitCopiesOp::create(emit); }

  void draw(tile::DrawOp op) override {
    const Scalar wave = emit.emit<wave::UniformOp>(emit.emit<wave::ThreadOp>() / target.waveSize);
    emit.when(eq(wave % target.wavesPerProduct, 0), [&] {
      channels.mailbox->post(scalarFor(op.getUse()), [&] {
        for (Operation& inner : op.getBody()->without_terminator())
          emit.clone(inner, mapping);
        return copiesOf(op.getBody()->getTerminator()->getOperands());
      });
    });
  }

  /// Repeats `op` if it computes scalars or is its own, from what the producer has.
  void copy(Operation& op) override {
    auto has = [&](Value value) {
      return mapping.contains(value) || llvm::any_of(op.getRegions(), [&](Region& region) {
               return region.isAncestor(value.getParentRegion());
             });
    };
    bool canRepeat = mlir::isMemoryEffectFree(&op) || isForProducer(op);
    op.walk([&](Operation* inner) {
      canRepeat &= llvm::all_of(inner->getOperands(), has) &&
                   llvm::all_of(inner->getResultTypes(), std::mem_fn(&Type::isIntOrFloat));
    });
    if (canRepeat)
      emit.clone(op, mapping);
  }

  void acquire(tile::StageOp stage, Scalar use) override {
    const auto [channel, ring] = channels.find(stage);
    if (&ring == &channel.rings.front())
      channel.awaitRoom(use);
    const Scalar filled = channel.filled(use);
    if (!isMapped(ring)) {
      copyByLanes(ring, use);
      if (!isNarrow(ring))
        wave::SignalCopiesOp::create(emit, filled.value());
      return;
    }
    const Scalar thread = emit.emit<wave::ThreadOp>() % (target.wavesPerProduct * target.waveSize);
    const Scalar isInMap = scalarFor(stage.getMapped().back()).i32() >= 0;
    emit.when(isInMap && eq(thread, 0), [&] { copyBoxes(ring, use, filled); });
    // This is rare, so the producer waits and fences, and spares the consumers a branch in every step.
    emit.when(!isInMap, [&] {
      copyByLanes(ring, use);
      wave::AwaitCopiesOp::create(emit);
      wave::ShowCopiesOp::create(emit);
      wave::MeetLanesOp::create(emit);
    });
    wave::SignalOp::create(emit, filled.value(), eq(thread % target.waveSize, 0).value());
  }

  static bool isNarrow(const Ring& ring) { return tile::StageOp(ring.stage).getStored().has_value(); }

  /// For tiles in fp8 that have landed.
  void widenAndSignal(Scalar use) {
    for (const Channel& channel : channels.streamed)
      for (const Ring& ring : llvm::make_filter_range(channel.rings, isNarrow)) {
        tile::WidenOp::create(emit, ring.bufferFor(use), *tile::StageOp(ring.stage).getStored());
        wave::SignalOp::create(emit, channel.filled(use).value(), emit.boolean(true).value());
      }
  }

  void copyByLanes(const Ring& ring, Scalar use) {
    tile::StageOp stage = ring.stage;
    const Values window = copiesOf(stage.getOperands());
    auto op = tile::CopyOp::create(emit, ring.bufferFor(use), window[0], window[1], window[2], window[3],
                                   isNarrow(ring));
    stage.getLocate().cloneInto(&op.getLocate(), mapping);
  }

  void copyBoxes(const Ring& ring, Scalar use, Scalar signal) {
    tile::StageOp stage = ring.stage;
    const Scalars mapped = emit.wrap(copiesOf(stage.getMapped()));
    const int panelBytes = stage.getType().getRows() * panelWidth;
    const int panelColumns = panelWidth / tile::bytesOf(stage.getType().getElementType());
    const int panels = ring.bytes / panelBytes;
    const Scalar boxRows = mapped[1].i32();
    const int boxes = stage.getMulticast() ? 2 : 1;
    wave::ExpectBytesOp::create(emit, signal.value(), (boxRows * (boxes * panels * panelWidth)).value());
    const Scalar skipped = emit.emit<wave::WorkgroupOp>() % boxes * boxRows;
    for (int panel = 0; panel < panels; ++panel) {
      const Values operands{ring.offsetFor(use) + skipped * panelWidth + panel * panelBytes, mapped[0],
                            mapped[2].i32() + panel * panelColumns, mapped[3].i32() + skipped, signal};
      if (stage.getMulticast())
        wave::MulticastBoxOp::create(emit, mlir::TypeRange(), operands);
      else
        wave::CopyBoxOp::create(emit, mlir::TypeRange(), operands);
    }
  }

  void copySweep(const Uses& before) override {
    const bool widens = llvm::any_of(
        channels.streamed, [](const Channel& channel) { return llvm::any_of(channel.rings, isNarrow); });
    // A step's tiles are widened while the next step's are in flight. With two buffers that would deadlock,
    // since consumers free one only once they have the next.
    const bool lags = widens && channels.streamed.front().depth > 2;
    forEachStep(before.streamed, {}, [&](Scalar use, ValueRange) {
      for (Operation& op : sweep.getBody()->without_terminator()) {
        if (auto stage = dyn_cast<tile::StageOp>(op))
          acquire(stage, use);
        else
          copy(op);
      }
      if (lags) {
        wave::AwaitEarlierCopiesOp::create(emit);
        emit.when(ne(use, before.streamed), [&] { widenAndSignal(use - 1); });
      } else if (widens) {
        wave::AwaitCopiesOp::create(emit);
        widenAndSignal(use);
      }
      return Values();
    });
    if (lags)
      emit.when(stepCount() > 0, [&] {
        wave::AwaitCopiesOp::create(emit);
        widenAndSignal(before.streamed + stepCount() - 1);
      });
  }

  const Target& target;
};

} // namespace

void buildProducer(Emitter& emit, Block& code, tile::KernelOp kernel, tile::SweepOp sweep,
                   const Channels& channels, const Target& target) {
  Producer(emit, sweep, channels, target).build(code, kernel);
}

} // namespace samebits::passes
