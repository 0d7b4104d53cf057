// The producer keeps the scalar code that leads to each stage, and nothing else.

#include "ir/wave.h"
#include "passes/pipelining/role.h"

namespace samebits::passes {
namespace {

class Producer final : public Role {
public:
  using Role::Role;

private:
  bool carriesValues() const override { return false; }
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
    tile::StageOp stage = ring.stage;
    const Values window = copiesOf(stage.getOperands());
    auto op = tile::CopyOp::create(emit, ring.bufferFor(use), window[0], window[1], window[2], window[3]);
    stage.getLocate().cloneInto(&op.getLocate(), mapping);
    wave::SignalCopiesOp::create(emit, ring.filled(use).value());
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
};

} // namespace

void buildProducer(Emitter& emit, Block& code, tile::KernelOp kernel, tile::SweepOp sweep,
                   const Rings& rings) {
  Producer(emit, sweep, rings).build(code, kernel);
}

} // namespace samebits::passes
