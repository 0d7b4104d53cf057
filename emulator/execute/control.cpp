// Branches, barriers, waits and the other instructions that steer a wave.
#include "emulator/execute/operation.h"
#include "emulator/isa/wait_states.h"

#include <utility>

namespace samebits::emulator {
namespace {

struct Condition {
  std::string_view name;
  bool (*holds)(const Wave&);
};

constexpr Condition conditions[] = {
    {"s_branch", [](const Wave&) { return true; }},
    {"s_cbranch_scc0", [](const Wave& wave) { return !wave.scc; }},
    {"s_cbranch_scc1", [](const Wave& wave) { return wave.scc; }},
    {"s_cbranch_vccz", [](const Wave& wave) { return wave.pair(reg::vcc) == 0; }},
    {"s_cbranch_vccnz", [](const Wave& wave) { return wave.pair(reg::vcc) != 0; }},
    {"s_cbranch_execz", [](const Wave& wave) { return wave.exec() == 0; }},
    {"s_cbranch_execnz", [](const Wave& wave) { return wave.exec() != 0; }},
};

Operation bindJump(const Instruction& in) {
  const int link = in.destinations ? scalarRegister(in.operands.at(0), 2) : -1;
  const bool isRelative = in.is("s_call");
  const ScalarSource target(in.source(0));
  const int64_t distance = isRelative ? *in.branchTarget() - (in.address + in.bytes) : 0;
  return [=](Wave& wave) {
    const uint64_t address = isRelative ? wave.nextAddress() + distance : target(wave);
    if (link >= 0)
      wave.setPair(link, wave.nextAddress());
    wave.jumpTo(address);
  };
}

} // namespace

Operation bindControl(const Instruction& in, const ObjectFile& object) {
  if (const Condition* condition = findByName(conditions, in.mnemonic)) {
    const auto target = object.indexAt(*in.branchTarget());
    require(target.has_value());
    return [holds = condition->holds, index = *target](Wave& wave) {
      if (holds(wave) && std::exchange(wave.next, index) != index)
        wave.waitStates += jumpWaitStates;
    };
  }
  if (in.isAny({"s_setpc", "s_swappc", "s_call"}))
    return bindJump(in);
  if (in.isAny({"s_barrier", "s_endpgm", "s_sleep"})) {
    const auto status = in.is("s_barrier") ? Wave::Status::AtBarrier
                        : in.is("s_sleep") ? Wave::Status::Yielded
                                           : Wave::Status::Ended;
    return [status](Wave& wave) { wave.status = status; };
  }
  if (in.is("s_trap"))
    return [](Wave& wave) { wave.abort("it traps"); };
  require(in.isAny({"s_nop", "s_waitcnt", "s_setprio", "s_icache_inv", "s_wakeup"}));
  return [](Wave&) {};
}

} // namespace samebits::emulator
