// The producer keeps the scalar code that leads to each stage, and nothing else.

#include "ir/wave.h"
#include "passes/kernel/panels.h"
#include "passes/pipelining/role.h"

namespace samebits::passes {
namespace {

class Producer final : public Role {
public:
  Producer(Emitter& emit, tile::SweepOp sweep, const Rings& rings, const Target& target)
      : Role(emit, sweep, rings), target(target) {}

private:
  /// Positions, such as the last origin. Tiles, and flags about them, are the consumers'.
  bool carries(Type type) const override { return type.isInteger(32); }
  void end() override { wave::AwaitCopiesOp::create(emit); }

  /// Repeats `op` if it computes scalars, from what the producer has.
  void copy(Operation& op) override {
    auto has = [&](Value value) {
      return mapping.contains(value) || llvm::any_of(op.getRegions(), [&](Region& region) {
               return region.isAncestor(value.getParentRegion());
             });
    };
    bool canRepeat = mlir::isMemoryEffectFree(&op);
    op.walk([&](Operation* inner) {
      canRepeat &= llvm::all_of(inner->getOperands(), has) &&
                   llvm::all_of(inner->getResultTypes(), std::mem_fn(&Type::isIntOrFloat));
    });
    if (canRepeat)
      emit.clone(op, mapping);
  }

  void acquire(const SignalledRing& ring, Scalar use) override {
    // The phase before a signal's first counts as ended, so the first round does not wait.
    wave::AwaitSignalOp::create(emit, ring.drained(use).value(), (ring.parity(use) ^ 1).value());
    const Scalar filled = ring.filled(use);
    if (!ring.isMapped()) {
      copyByLanes(ring, use);
      wave::SignalCopiesOp::create(emit, filled.value());
      return;
    }
    const Scalar thread = emit.emit<wave::ThreadOp>() % (target.wavesPerProduct * target.waveSize);
    const Scalar isInMap = scalarFor(tile::StageOp(ring.stage).getMapped().back()).i32() >= 0;
    emit.when(isInMap && eq(thread, 0), [&] { copyBoxes(ring, use); });
    // This is rare, so the producer waits and fences, and spares the consumers a branch in every step.
    emit.when(!isInMap, [&] {
      copyByLanes(ring, use);
      wave::AwaitCopiesOp::create(emit);
      wave::ShowCopiesOp::create(emit);
      wave::MeetLanesOp::create(emit);
    });
    wave::SignalOp::create(emit, filled.value(), eq(thread % target.waveSize, 0).value());
  }

  void copyByLanes(const SignalledRing& ring, Scalar use) {
    tile::StageOp stage = ring.stage;
    const Values window = copiesOf(stage.getOperands());
    auto op = tile::CopyOp::create(emit, ring.bufferFor(use), window[0], window[1], window[2], window[3]);
    stage.getLocate().cloneInto(&op.getLocate(), mapping);
  }

  void copyBoxes(const SignalledRing& ring, Scalar use) {
    tile::StageOp stage = ring.stage;
    const Scalars mapped = emit.wrap(copiesOf(stage.getMapped()));
    const int panelBytes = stage.getType().getRows() * panelWidth;
    const int panelColumns = panelWidth / tile::bytesOf(stage.getType().getElementType());
    const int panels = ring.bytes / panelBytes;
    const Scalar signal = ring.filled(use);
    wave::ExpectBytesOp::create(emit, signal.value(), (mapped[1].i32() * (panels * panelWidth)).value());
    for (int panel = 0; panel < panels; ++panel)
      wave::CopyBoxOp::create(emit, (ring.offsetFor(use) + panel * panelBytes).value(), mapped[0].value(),
                              (mapped[2].i32() + panel * panelColumns).value(), mapped[3].i32().value(),
                              signal.value());
  }

  void copySweep(const Uses& before) override {
    forEachStep(before.streamed, {}, [&](Scalar use, ValueRange) {
      for (Operation& op : sweep.getBody()->without_terminator()) {
        if (auto stage = dyn_cast<tile::StageOp>(op))
          acquire(*rings.find(stage), use);
        else
          copy(op);
      }
      return Values();
    });
  }

  const Target& target;
};

} // namespace

void buildProducer(Emitter& emit, Block& code, tile::KernelOp kernel, tile::SweepOp sweep, const Rings& rings,
                   const Target& target) {
  Producer(emit, sweep, rings, target).build(code, kernel);
}

} // namespace samebits::passes
