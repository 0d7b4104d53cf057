#include "emulator/memory/pages.h"

#include "support/error.h"

#include <sys/mman.h>

namespace samebits::emulator {

Pages::Pages(size_t bytes)
    : start(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)),
      length(bytes) {
  if (start == MAP_FAILED)
    fail(ErrorKind::Unavailable, "the emulator cannot reserve {} bytes of address space", bytes);
}

Pages::~Pages() {
  if (start)
    munmap(start, length);
}

} // namespace samebits::emulator
