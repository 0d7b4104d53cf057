#pragma once

#include "emulator/emulator.h"
#include "emulator/memory/pages.h"

#include <mutex>

namespace samebits::emulator {

struct Buffer {
  std::string name;
  uintptr_t address = 0;
  size_t bytes = 0;
  bool writable = true;
  Pages storage; ///< Empty for the caller's own memory.
  Pages written; ///< 0xff for each byte that has been written; empty if all have.

  bool holds(uintptr_t first, size_t count) const {
    return first - address <= bytes && count <= bytes - (first - address);
  }
};

struct Memory::State {
  std::mutex mutex;
  std::vector<std::shared_ptr<Buffer>> buffers; ///< Oldest first.
};

} // namespace samebits::emulator
