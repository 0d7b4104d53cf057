#include "support/dtype.h"

#include <array>

namespace samebits {

std::string_view nameOf(DType type) {
  constexpr std::array<std::string_view, 6> names{"bf16", "f16", "f32", "i32", "i64", "bool"};
  return names[static_cast<int>(type)];
}

int bytesOf(DType type) {
  constexpr std::array sizes{2, 2, 4, 4, 8, 1};
  return sizes[static_cast<int>(type)];
}

} // namespace samebits
