#include "support/dtype.h"

#include <array>

namespace samebits {

std::string_view nameOf(DType type) {
  constexpr std::array names{"bf16", "f16",  "f32",  "i32",      "i64",     "bool",
                             "f64",  "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"};
  return names[static_cast<int>(type)];
}

int bytesOf(DType type) {
  constexpr std::array sizes{2, 2, 4, 4, 8, 1, 8, 1, 1, 1, 1};
  return sizes[static_cast<int>(type)];
}

} // namespace samebits
