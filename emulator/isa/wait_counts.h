// Memory instructions finish later than they issue, and s_waitcnt waits until few enough are left.
#pragma once

#include "emulator/isa/instruction.h"

#include <fmt/core.h>

namespace samebits::emulator {

/// Vector memory and LDS instructions each finish in order; scalar loads finish in any order.
enum class Queue : uint8_t { VectorMemory, Lds, Scalar, None };
inline constexpr int queueCount = 3;

inline Queue queueOf(const Instruction& in) {
  switch (in.unit) {
  case Unit::VectorMemory: return Queue::VectorMemory;
  case Unit::Lds: return Queue::Lds;
  case Unit::ScalarMemory: return Queue::Scalar;
  default: return Queue::None;
  }
}

/// The most that a queue's counter holds. One more instruction waits for the oldest.
inline uint32_t capacityOf(Queue queue) {
  return queue == Queue::VectorMemory ? 63 : queue == Queue::Lds ? 15 : UINT32_MAX;
}

inline std::string_view counterOf(Queue queue) {
  return queue == Queue::VectorMemory ? "vmcnt" : "lgkmcnt";
}

/// How many of a queue's instructions may be unfinished after an s_waitcnt with this immediate.
inline uint32_t leftAfterWait(Queue queue, uint16_t immediate) {
  if (queue == Queue::VectorMemory)
    return (immediate & 15) | (immediate >> 14 << 4);
  const uint32_t lgkm = (immediate >> 8) & 15;
  return queue == Queue::Lds || lgkm == 0 ? lgkm : UINT32_MAX;
}

/// The registers that must not be awaiting data from `queue` when `in` issues.
inline RegisterSet mustHaveArrived(const Instruction& in, Queue queue) {
  const bool writesInOrder = queueOf(in) == queue && queue != Queue::Scalar;
  return writesInOrder ? in.reads : in.reads | in.writes;
}

/// Says what is wrong with `user`, which touches the result of `load` too early.
inline std::string explainMissingWait(const Instruction& load, const Instruction& user) {
  const Queue queue = queueOf(load);
  return fmt::format("missing wait: it uses {} before an s_waitcnt {} covers `{}` at {:#x}",
                     registerName((mustHaveArrived(user, queue) & load.writes).first()), counterOf(queue),
                     load.text, load.address);
}

} // namespace samebits::emulator
