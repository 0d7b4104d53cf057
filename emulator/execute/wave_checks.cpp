#include "emulator/execute/wave_checks.h"

namespace samebits::emulator {
namespace {

void finishAllBut(uint32_t left, Queue queue, Wave& wave, Lds& lds) {
  InFlight& inFlight = wave.inFlight[static_cast<int>(queue)];
  auto& instructions = inFlight.instructions;
  if (instructions.size() <= left)
    return;
  instructions.erase(instructions.begin(), instructions.end() - left);
  if (queue != Queue::Scalar)
    lds.finishWrites(wave.index, queue == Queue::Lds ? Lds::Route::FromRegisters : Lds::Route::FromMemory,
                     inFlight.issued - left);
  inFlight.awaited = {};
  for (const Instruction* in : instructions)
    inFlight.awaited |= in->writes;
  wave.awaited = wave.inFlight[0].awaited | wave.inFlight[1].awaited | wave.inFlight[2].awaited;
}

} // namespace

void resetChecks(Wave& wave, const Program& program) {
  wave.inFlight = {};
  wave.awaited = {};
  // Far from the hazards' starts, which have not run.
  wave.waitStates = 1000;
  wave.hazardStarts.assign(program.hazards.size(), 0);
}

void checkArrival(const Instruction& in, const Wave& wave) {
  for (const Queue queue : {Queue::VectorMemory, Queue::Lds, Queue::Scalar}) {
    const RegisterSet needed = mustHaveArrived(in, queue);
    for (const Instruction* load : wave.inFlight[static_cast<int>(queue)].instructions)
      if (needed.overlaps(load->writes))
        return wave.report(explainMissingWait(*load, in));
  }
}

void checkHazards(Wave& wave, const Dispatch& dispatch) {
  const std::vector<Hazard>& hazards = dispatch.program.hazards;
  for (size_t i = 0; i < hazards.size(); ++i) {
    const uint64_t elapsed = wave.waitStates - wave.hazardStarts[i];
    if (hazards[i].second == wave.next - 1 && elapsed < static_cast<uint64_t>(hazards[i].needed))
      wave.report(explain(hazards[i], dispatch.object));
    if (hazards[i].first == wave.next - 1)
      wave.hazardStarts[i] = wave.waitStates + 1;
  }
}

void recordIssue(const Step& step, Wave& wave, Lds& lds) {
  InFlight& inFlight = wave.inFlight[static_cast<int>(step.queue)];
  inFlight.instructions.push_back(step.instruction);
  inFlight.awaited |= step.instruction->writes;
  wave.awaited |= step.instruction->writes;
  ++inFlight.issued;
  finishAllBut(capacityOf(step.queue), step.queue, wave, lds);
}

void recordWait(const Instruction& wait, Wave& wave, Lds& lds) {
  for (const Queue queue : {Queue::VectorMemory, Queue::Lds, Queue::Scalar})
    finishAllBut(leftAfterWait(queue, wait.immediate()), queue, wave, lds);
}

} // namespace samebits::emulator
