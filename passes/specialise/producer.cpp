// The producer keeps the scalar code that leads to each stage, and nothing else.

#include "ir/wave.h"
#include "passes/specialise/role.h"

namespace samebits {
namespace {

class Producer final : public Role {
public:
  using Role::Role;

private:
  bool carriesValues() const override { return false; }
  void end() override { wave::AwaitCopiesOp::create(emit); }

  /// Whether `op` computes scalars, from what the producer has.
  bool canRepeat(Operation& op) const {
    auto has = [&](Value value) {
      return mapping.contains(value) || op.isAncestor(value.getParentBlock()->getParentOp());
    };
    auto isScalar = [](Type type) { return type.isIntOrFloat(); };
    return mlir::isMemoryEffectFree(&op) &&
           !op.walk([&](Operation* inner) {
                return llvm::all_of(inner->getOperands(), has) &&
                               llvm::all_of(inner->getResultTypes(), isScalar)
                           ? mlir::WalkResult::advance()
                           : mlir::WalkResult::interrupt();
              }).wasInterrupted();
  }

  void copy(Operation& op) override {
    if (auto stage = dyn_cast<tile::StageOp>(op))
      fill(*rings.find(stage), emit.i32(0));
    else if (canRepeat(op))
      emit.clone(op, mapping);
  }

  void fill(const Ring& ring, Scalar use) {
    tile::StageOp stage = ring.stage;
    const Values window = copiesOf(stage.getOperands());
    auto op = tile::CopyOp::create(emit, ring.bufferFor(use), window[0], window[1], window[2], window[3]);
    stage.getLocate().cloneInto(&op.getLocate(), mapping);
    wave::SignalCopiesOp::create(emit, ring.filled(use).value());
  }

  void copySweep(Scalar steps) override {
    forEachStep(steps, {}, [&](Scalar use, ValueRange) {
      for (Operation& op : sweep.getBody()->without_terminator()) {
        auto stage = dyn_cast<tile::StageOp>(op);
        if (!stage) {
          copy(op);
          continue;
        }
        // The phase before a signal's first counts as ended, so the first round does not wait.
        const Ring& ring = *rings.find(stage);
        wave::AwaitSignalOp::create(emit, ring.drained(use).value(), (ring.parity(use) ^ 1).value());
        fill(ring, use);
      }
      return Values();
    });
  }
};

} // namespace

void buildProducer(Emitter& emit, Block& code, tile::KernelOp kernel, tile::SweepOp sweep,
                   const Rings& rings) {
  Producer(emit, sweep, rings).build(code, kernel);
}

} // namespace samebits
