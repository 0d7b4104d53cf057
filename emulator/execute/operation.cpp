#include "emulator/execute/operation.h"

#include <cstdlib>

namespace samebits::emulator {

bool useWideLoops() {
#ifdef __x86_64__
  static const bool wide = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                           __builtin_cpu_supports("bmi2") && !std::getenv("SAMEBITS_EMULATOR_PORTABLE");
  return wide;
#else
  return false;
#endif
}

ScalarSource::ScalarSource(const Operand& operand, bool wide) {
  switch (operand.kind) {
  case Operand::Kind::Register:
    first = scalarRegister(operand);
    words = operand.count;
    return;
  case Operand::Kind::Integer: constant = operand.integer; return;
  case Operand::Kind::Float:
    constant = wide ? std::bit_cast<uint64_t>(operand.real)
                    : std::bit_cast<uint32_t>(static_cast<float>(operand.real));
    return;
  case Operand::Kind::Off: return;
  case Operand::Kind::Special:
    isScc = operand.special == "src_scc";
    require(isScc || operand.special == "src_shared_base" || operand.special == "src_private_base");
    constant =
        isScc ? 0 : uint64_t{operand.special == "src_shared_base" ? ldsAperture : scratchAperture} << 32;
  }
}

int scalarRegister(const Operand& operand, int count) {
  require(operand.isRegister() && !operand.isVector() && operand.count >= count);
  return operand.first;
}

int vectorRegister(const Operand& operand, int count) {
  require(operand.isVector() && operand.count >= count);
  return operand.first;
}

} // namespace samebits::emulator
