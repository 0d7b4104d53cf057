// The emulator finishes every instruction at once. These checks find code that counts on that: a use of a
// loaded value before its s_waitcnt, and dependent instructions without the wait states between them.
#pragma once

#include "emulator/execute/dispatch.h"

namespace samebits::emulator {

void resetChecks(Wave& wave, const Program& program);
void checkArrival(const Instruction& in, const Wave& wave);
void checkHazards(Wave& wave, const Dispatch& dispatch);
void recordIssue(const Step& step, Wave& wave, Lds& lds);
void recordWait(const Instruction& wait, Wave& wave, Lds& lds);

inline void checkBefore(const Step& step, Wave& wave, const Dispatch& dispatch) {
  if (step.touched.overlaps(wave.awaited)) [[unlikely]]
    checkArrival(*step.instruction, wave);
  if (step.isInHazard) [[unlikely]]
    checkHazards(wave, dispatch);
  wave.waitStates += step.waitStates;
}

inline void recordAfter(const Step& step, Wave& wave, Lds& lds) {
  if (step.queue != Queue::None)
    recordIssue(step, wave, lds);
  else if (step.isWait)
    recordWait(*step.instruction, wave, lds);
}

} // namespace samebits::emulator
