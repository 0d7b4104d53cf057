#include "emulator/isa/registers.h"

#include <bit>

namespace samebits::emulator {

std::string registerName(int index) {
  switch (index) {
  case reg::vcc: return "vcc_lo";
  case reg::vcc + 1: return "vcc_hi";
  case reg::m0: return "m0";
  case reg::exec: return "exec_lo";
  case reg::exec + 1: return "exec_hi";
  default: break;
  }
  if (index >= reg::firstAccumulator)
    return "a" + std::to_string(index - reg::firstAccumulator);
  if (index >= reg::firstVector)
    return "v" + std::to_string(index - reg::firstVector);
  return "s" + std::to_string(index);
}

int RegisterSet::first() const {
  int word = 0;
  while (words[word] == 0)
    ++word;
  return word * 64 + std::countr_zero(words[word]);
}

} // namespace samebits::emulator
