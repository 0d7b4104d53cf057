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
    const Channels channels(target, step);
    if (channels.bytes > channels.room)
      return step.refuse(channels.bytes, target);
    kernel.setClustered(llvm::any_of(channels.streamed, std::mem_fn(&Channel::isMulticast)));
    Region code(kernel);
    code.takeBody(kernel.getCode());
    emit.fill(kernel.getCode(), code.getArgumentTypes(), [&](Block&) { buildRoles(code.front(), channels); });
    kernel.setWaves(consumers + target.wavesPerProduct);
    kernel.setSharedBytes(channels.bytes);
    return success();
  }

private:
  void initialiseSignals(const Channels& channels) {
    emit.when(eq(emit.emit<wave::ThreadOp>(), 0), [&] {
      for (const Channel& channel : channels.all()) {
        int arrivals = 0;
        for (const Ring& ring : channel.rings)
          arrivals += target.wavesPerProduct * (isMapped(ring) ? 1 : target.waveSize);
        channel.initialise(emit, arrivals, consumers * (channel.isMulticast() ? 2 : 1));
      }
      if (channels.mailbox)
        channels.mailbox->initialise(emit, consumers + target.wavesPerProduct);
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
  int spareRegisters(int groups) const {
    constexpr int spare = 16;
    const bool hasOperands = !body.getOps<tile::MatmulOp>().empty() || tile::SweepOp(sweep).getLags();
    return !hasOperands && step.resultRegisters() + 4 * spare <= target.groups.tileRegisters(groups) ? spare
                                                                                                     : 0;
  }

  void buildRoles(Block& code, const Channels& channels) {
    const int groupThreads = target.wavesPerProduct * target.waveSize;
    const int consumerGroups = consumers / target.wavesPerProduct;
    initialiseSignals(channels);
    const Scalar group = emit.emit<wave::UniformOp>(emit.emit<wave::ThreadOp>() / groupThreads);
    auto roles = scf::IfOp::create(emit, mlir::TypeRange(), eq(group, consumerGroups).value(), false, false);
    // One consumer group and the producer already have all the registers that a thread can name.
    const bool areSeveral = consumerGroups > 1;
    const int claimed = target.groups.consumerRegisters(consumerGroups) - spareRegisters(consumerGroups);
    // A launch gives each group an equal share, in eights.
    const int launched = target.groups.registers / (consumerGroups + 1) / 8 * 8 * (consumerGroups + 1);
    emit.fill(roles.getThenRegion(), {}, [&](Block&) {
      if (areSeveral)
        wave::ShedRegistersOp::create(emit, launched - consumerGroups * claimed);
      buildProducer(emit, code, kernel, sweep, channels, target);
      meetCluster();
      scf::YieldOp::create(emit);
    });
    emit.fill(roles.getElseRegion(), {}, [&](Block&) {
      if (areSeveral)
        wave::ClaimRegistersOp::create(emit, claimed);
      buildConsumers(emit, code, kernel, step, channels, {group, sweep.getStaggered() ? consumerGroups : 1},
                     target);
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
