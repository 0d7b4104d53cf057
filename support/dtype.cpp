#include "support/dtype.h"

#include <array>

namespace samebits {

std::string_view nameOf(DType type) {
  constexpr std::array names{"bf16", "f16", "f32", "i32", "i64", "bool", "f64"};
  return names[static_cast<int>(type)];
}

int bytesOf(DType type) {
  constexpr std::array sizes{2, 2, 4, 4, 8, 1, 8};
  return sizes[static_cast<int>(type)];
}

} // namespace samebits
