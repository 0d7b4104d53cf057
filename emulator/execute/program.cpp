#include "emulator/execute/program.h"

#include "support/error.h"

#include <algorithm>

namespace samebits::emulator {
namespace {

Operation bindByUnit(const Instruction& in, const ObjectFile& object) {
  switch (in.unit) {
  case Unit::Control: return bindControl(in, object);
  case Unit::ScalarAlu: return bindScalarAlu(in);
  case Unit::ScalarMemory: return bindScalarMemory(in);
  case Unit::VectorAlu:
  case Unit::Transcendental: return bindVectorAlu(in);
  case Unit::Matrix: return bindMatrix(in);
  case Unit::Lds: return bindLds(in);
  case Unit::VectorMemory: return bindVectorMemory(in);
  case Unit::Invalid: break;
  }
  throw Unsupported();
}

Operation bindOrFault(const Instruction& in, const ObjectFile& object) {
  try {
    return bindByUnit(in, object);
  } catch (const std::exception&) {
    // Unsupported, or an operand that is not there.
    return [](Wave& wave) { wave.abort("the emulator does not know this instruction"); };
  }
}

} // namespace

Program::Program(const ObjectFile& object) : hazards(findHazards(object, chipOf(object.target))) {
  steps.reserve(object.code.size() + 1);
  for (const Instruction& in : object.code) {
    steps.push_back({.execute = bindOrFault(in, object),
                     .instruction = &in,
                     .queue = queueOf(in),
                     .isWait = in.mnemonic == "s_waitcnt",
                     .waitStates = static_cast<uint8_t>(in.waitStates()),
                     .touched = in.reads | in.writes});
    sharesMemory |= in.mentions("_atomic_") || in.isAny({"s_sleep", "buffer_inv"}) ||
                    (in.has("sc1") && in.destinations > 0);
    for (const Operand& operand : in.operands) {
      const int end = operand.first + operand.count;
      if (operand.first >= reg::firstAccumulator)
        usedAccumulators = std::max(usedAccumulators, end - reg::firstAccumulator);
      else
        usedVectors = std::max(usedVectors, end - reg::firstVector);
    }
  }
  steps.push_back({.execute = [](Wave& wave) {
    --wave.next;
    wave.abort("the code ends without s_endpgm");
  }});
  for (const Hazard& hazard : hazards)
    steps[hazard.first].isInHazard = steps[hazard.second].isInHazard = true;
}

const Program& CodeObject::Contents::program() const {
  chipOf(object.target);
  std::call_once(bound, [&] { lazyProgram.emplace(object); });
  return *lazyProgram;
}

} // namespace samebits::emulator
