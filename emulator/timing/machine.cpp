#include "emulator/timing/machine.h"

#include "emulator/isa/wait_states.h"

namespace samebits::emulator {

const Machine& machineOf(const Chip& chip) {
  static constexpr Machine mi300x{.peakClockHz = 2.1e9,
                                  .effectiveClockHz = 1.194e9,
                                  .hbmBytesPerSecond = 5.2e12,
                                  .transcendentalTicks = 4,
                                  .mfmaIssueTicks = 1};
  static constexpr Machine mi355x{.peakClockHz = 2.4e9,
                                  .effectiveClockHz = 1.586e9,
                                  .hbmBytesPerSecond = 8e12,
                                  .transcendentalTicks = 2,
                                  .mfmaIssueTicks = 2};
  return chip.cdna4 ? mi355x : mi300x;
}

IssueCost issueCostOf(const Instruction& in, const Machine& machine) {
  using Port = IssueCost::Port;
  using Action = IssueCost::Action;
  IssueCost cost{.queue = queueOf(in), .immediate = in.immediate()};
  switch (in.unit) {
  case Unit::Matrix:
    cost.port = Port::Vector;
    cost.isMfma = true;
    cost.matrixTicks = matrixPasses(in);
    cost.ticks = in.matrix.input == "f32" ? cost.matrixTicks : machine.mfmaIssueTicks;
    break;
  case Unit::VectorAlu:
  case Unit::Transcendental:
    cost.port = Port::Vector;
    cost.ticks = in.unit == Unit::Transcendental ? machine.transcendentalTicks : 1;
    cost.matrixTicks = in.isPackedF32();
    break;
  case Unit::ScalarAlu:
  case Unit::ScalarMemory: cost.port = Port::Scalar; break;
  case Unit::Lds: cost.port = Port::Memory; break;
  case Unit::VectorMemory:
    cost.port = Port::Memory;
    cost.action = in.mentions("_load_") ? Action::None : Action::Write;
    break;
  case Unit::Control:
    cost.port = in.branchTarget() ? Port::Branch : Port::None;
    cost.ticks = in.waitStates();
    cost.action = in.is("s_waitcnt")   ? Action::Wait
                  : in.is("s_barrier") ? Action::Barrier
                  : in.is("s_setprio") ? Action::SetPriority
                                       : Action::None;
    break;
  case Unit::Invalid: break;
  }
  return cost;
}

} // namespace samebits::emulator
