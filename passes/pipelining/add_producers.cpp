#include "ir/wave.h"
#include "passes/pipelining/step.h"

namespace samebits::passes {

tile::SweepOp addProducers(const Target& target, tile::KernelOp kernel, tile::SweepOp sweep) {
  Block& code = *kernel.getBody();
  const SmallVector<Operation*> ops = llvm::to_vector(llvm::make_pointer_range(code));
  Emitter emit(ops.front());
  const Scalar isProducer = emit.emit<wave::UniformOp>(emit.emit<wave::ThreadOp>()) >=
                            static_cast<int>(kernel.getWaves()) * target.waveSize;
  auto roles = scf::IfOp::create(emit, isProducer.value(), /*withElseRegion=*/true);
  IRMapping mapping;
  emit.setInsertionPoint(roles.thenYield());
  for (Operation* op : ops) {
    emit.clone(*op, mapping);
    op->moveBefore(roles.elseYield());
  }
  Operation* copy = mapping.lookup(sweep.getOperation());
  roles.thenBlock()->walk([&](Operation* op) {
    if (op->getNumResults() == 0 && !op->hasTrait<mlir::OpTrait::IsTerminator>() && !op->isAncestor(copy))
      op->erase();
  });
  return cast<tile::SweepOp>(copy);
}

} // namespace samebits::passes
