// On a target whose copies and products are asynchronous, splits each kernel that sweeps into consumers,
// which compute, and one more group of waves, which copies their tiles to shared memory ahead of them.
// No arithmetic moves, so no bit depends on what is decided here.

#include "ir/module.h"
#include "ir/wave.h"
#include "passes/kernel/panels.h"
#include "passes/passes.h"
#include "passes/specialise/role.h"
#include "passes/target_of.h"

namespace samebits::passes {
namespace {

class Specialisation {
public:
  Specialisation(const Target& target, tile::KernelOp kernel, tile::SweepOp sweep)
      : target(target), kernel(kernel), sweep(sweep), body(*sweep.getBody()), emit(sweep),
        consumers(static_cast<int>(kernel.getWaves())) {}

  LogicalResult run() {
    makeProductsAsynchronous();
    stageOperands();
    readColumnsLate();
    const std::optional<Rings> rings = Rings::place(target, kernel, sweep);
    if (!rings)
      return failure();
    Region code(kernel);
    code.takeBody(kernel.getCode());
    emit.fill(kernel.getCode(), code.getArgumentTypes(), [&](Block&) { buildRoles(code.front(), *rings); });
    kernel.setWaves(consumers + target.wavesPerProduct);
    kernel.setSharedBytes(rings->bytes);
    return success();
  }

private:
  void makeProductsAsynchronous() {
    for (tile::MatmulOp product : llvm::make_early_inc_range(body.getOps<tile::MatmulOp>())) {
      if (product.getRhs().getType().getElementType().isF32())
        continue;
      emit.setInsertionPoint(product);
      product.replaceAllUsesWith(tile::IssueOp::create(emit, product.getLhs(), product.getRhs(),
                                                       product.getAccumulator(), product.getByRows())
                                     .getTile());
      product.erase();
    }
  }

  /// The producer fetches the loaded operands too: ahead of time, and into no register.
  void stageOperands() {
    for (tile::IssueOp product : body.getOps<tile::IssueOp>())
      if (auto load = product.getLhs().getDefiningOp<tile::LoadOp>();
          load && load->hasOneUse() && (load->getBlock() == &body || !load->getParentOfType<scf::ForOp>()))
        stageInstead(load);
  }

  void stageInstead(tile::LoadOp load) {
    emit.setInsertionPoint(load);
    const tile::RegistersType type = load.getType();
    const auto shared = tile::SharedType::get(emit.getContext(), type.getRows(), type.getColumns(),
                                              type.getElementType(), {});
    auto stage = tile::StageOp::create(emit, inPanels(shared), emit.i64(0).value(), emit.i32(0).value(),
                                       emit.i32(type.getRows()).value(), load.getColumns());
    stage.getLocate().takeBody(load.getLocate());
    load->replaceAllUsesWith(stage);
    load.erase();
  }

  /// The toolchain moves no load past a wait, and a column would hold its registers through the products.
  void readColumnsLate() {
    for (tile::ColumnOp column : llvm::to_vector(body.getOps<tile::ColumnOp>())) {
      for (mlir::OpOperand& use : llvm::make_early_inc_range(column->getUses()))
        use.set(mlir::OpBuilder(use.getOwner()).clone(*column)->getResult(0));
      column.erase();
    }
  }

  void initialiseSignals(const Rings& rings, int producerThreads) {
    emit.when(eq(emit.emit<wave::ThreadOp>(), 0), [&] {
      for (const Ring& ring : rings.all())
        for (int use = 0; use < ring.depth; ++use) {
          wave::InitSignalOp::create(emit, ring.filled(emit.i32(use)).value(), producerThreads);
          wave::InitSignalOp::create(emit, ring.drained(emit.i32(use)).value(),
                                     consumers * (ring.isReadByLanes() ? target.waveSize : 1));
        }
    });
    wave::BarrierOp::create(emit);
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
    initialiseSignals(rings, groupThreads);
    const Scalar group = emit.emit<wave::UniformOp>(emit.emit<wave::ThreadOp>() / groupThreads);
    auto roles = scf::IfOp::create(emit, mlir::TypeRange(), eq(group, consumerGroups).value(), false, false);
    // One consumer group and the producer already have all the registers that a thread can name.
    const bool isPair = consumerGroups == 2;
    const int spare = spareRegisters();
    emit.fill(roles.getThenRegion(), {}, [&](Block&) {
      if (isPair)
        wave::ShedRegistersOp::create(emit, target.groups.producerRegisters + 2 * spare);
      buildProducer(emit, code, kernel, sweep, rings);
      scf::YieldOp::create(emit);
    });
    emit.fill(roles.getElseRegion(), {}, [&](Block&) {
      if (isPair)
        wave::ClaimRegistersOp::create(emit, target.groups.consumerRegisters - spare);
      buildConsumers(emit, code, kernel, sweep, rings, isPair && sweep.getStaggered() ? group : Scalar(),
                     target.waveSize);
      scf::YieldOp::create(emit);
    });
  }

  const Target& target;
  tile::KernelOp kernel;
  tile::SweepOp sweep;
  Block& body;
  Emitter emit;
  int consumers;
};

} // namespace

LogicalResult specialiseWaves(ModuleOp module) {
  const Target* target = targetOf(module);
  if (!target)
    return failure();
  if (!target->copiesAsynchronously)
    return success();
  for (tile::KernelOp kernel : module.getOps<tile::KernelOp>()) {
    SmallVector<tile::SweepOp> sweeps;
    kernel.walk([&](tile::SweepOp sweep) { sweeps.push_back(sweep); });
    if (sweeps.size() > 1)
      return sweeps[1].emitOpError("is its kernel's second, and a producer serves one");
    if (!sweeps.empty() && failed(Specialisation(*target, kernel, sweeps[0]).run()))
      return failure();
  }
  eraseDeadOps(module);
  return success();
}

} // namespace samebits::passes
