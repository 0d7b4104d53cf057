#include "fuzz/readers/readers.h"
#include "support/checksum.h"

#include <cstdint>

/// Replaces the library's, since no mutated manifest would otherwise get past its checksum.
std::string samebits::checksumOf(std::string_view) {
  return "0";
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  samebits::fuzz::SAMEBITS_FEED({reinterpret_cast<const char*>(data), size});
  return 0;
}
