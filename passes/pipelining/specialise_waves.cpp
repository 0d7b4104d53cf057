// The lowering for targets that copy asynchronously. It splits a kernel into consumers, which compute, and
// one more group of waves, which copies their tiles to shared memory ahead of them.

#include "ir/wave.h"
#include "passes/kernel/layouts.h"
#include "passes/pipelining/role.h"

namespace samebits::passes {
namespace {

class Specialisation {
public:
  Specialisation(const Target& target, tile::KernelOp kernel, const Step& step)
      : target(target), kernel(kernel), step(step), sweep(step.sweep), body(*sweep.getBody()), emit(sweep),
        consumers(static_cast<int>(kernel.getWaves())) {}

  LogicalResult run() {
    readColumnsLate();
    const Rings rings(target, step);
    if (rings.bytes > target.sharedBytes)
      return step.refuse(rings.bytes, target);
    kernel.setClustered(llvm::any_of(rings.streamed, std::mem_fn(&SignalledRing::isMulticast)));
    Region code(kernel);
    code.takeBody(kernel.getCode());
    emit.fill(kernel.getCode(), code.getArgumentTypes(), [&](Block&) { buildRoles(code.front(), rings); });
    kernel.setWaves(consumers + target.wavesPerProduct);
    kernel.setSharedBytes(rings.bytes);
    return success();
  }

private:
  /// The toolchain moves no load past a wait, and a column would hold its registers through the products.
  void readColumnsLate() {
    for (tile::ColumnOp column : llvm::to_vector(body.getOps<tile::ColumnOp>())) {
      for (mlir::OpOperand& use : llvm::make_early_inc_range(column->getUses()))
        use.set(mlir::OpBuilder(use.getOwner()).clone(*column)->getResult(0));
      column.erase();
    }
  }

  void initialiseSignals(const Rings& rings) {
    emit.when(eq(emit.emit<wave::ThreadOp>(), 0), [&] {
      for (const SignalledRing& ring : rings.all())
        for (int use = 0; use < ring.depth; ++use) {
          wave::InitSignalOp::create(emit, ring.filled(emit.i32(use)).value(),
                                     target.wavesPerProduct * (ring.isMapped() ? 1 : target.waveSize));
          wave::InitSignalOp::create(emit, ring.drained(emit.i32(use)).value(),
                                     consumers * (ring.isMulticast()     ? 2
                                                  : ring.isReadByLanes() ? target.waveSize
                                                                         : 1));
        }
      wave::ShowCopiesOp::create(emit); // The copy engine, too, must see the signals.
    });
    wave::BarrierOp::create(emit);
    meetCluster();
  }

  /// A workgroup's signals must exist for as long as the other one may arrive at them.
  void meetCluster() {
    if (kernel.getClustered())
      wave::ClusterBarrierOp::create(emit);
  }

  /// What each consumer can leave to the producer, which spills with its least share.
  int spareRegisters() const {
    constexpr int spare = 16;
    size_t results = 0;
    for (Operation& op : body)
      if (isa<tile::IssueOp, tile::MatmulOp>(op))
        results += elementsOf(tile::typeOf(op.getResult(0))).size();
    const bool hasOperands = !body.getOps<tile::MatmulOp>().empty();
    return !hasOperands && std::cmp_less_equal(results + 4 * spare, target.groups.tileRegisters) ? spare : 0;
  }

  void buildRoles(Block& code, const Rings& rings) {
    const int groupThreads = target.wavesPerProduct * target.waveSize;
    const int consumerGroups = consumers / target.wavesPerProduct;
    initialiseSignals(rings);
    const Scalar group = emit.emit<wave::UniformOp>(emit.emit<wave::ThreadOp>() / groupThreads);
    auto roles = scf::IfOp::create(emit, mlir::TypeRange(), eq(group, consumerGroups).value(), false, false);
    // One consumer group and the producer already have all the registers that a thread can name.
    const bool isPair = consumerGroups == 2;
    const int spare = spareRegisters();
    emit.fill(roles.getThenRegion(), {}, [&](Block&) {
      if (isPair)
        wave::ShedRegistersOp::create(emit, target.groups.producerRegisters + 2 * spare);
      buildProducer(emit, code, kernel, sweep, rings, target);
      meetCluster();
      scf::YieldOp::create(emit);
    });
    emit.fill(roles.getElseRegion(), {}, [&](Block&) {
      if (isPair)
        wave::ClaimRegistersOp::create(emit, target.groups.consumerRegisters - spare);
      buildConsumers(emit, code, kernel, step, rings, isPair && sweep.getStaggered() ? group : Scalar(),
                     target.waveSize);
      meetCluster();
      scf::YieldOp::create(emit);
    });
  }

  const Target& target;
  tile::KernelOp kernel;
  const Step& step;
  tile::SweepOp sweep;
  Block& body;
  Emitter emit;
  int consumers;
};

} // namespace

LogicalResult specialiseWaves(const Target& target, tile::KernelOp kernel, const Step& step) {
  return Specialisation(target, kernel, step).run();
}

} // namespace samebits::passes
