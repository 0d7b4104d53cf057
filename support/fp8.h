#pragma once

#include "support/dtype.h"

namespace samebits {

/// Exact.
float fp8ToFloat(DType type, uint8_t bits);
/// Rounds to nearest, ties to even. What is too large becomes the largest finite value.
uint8_t floatToFp8(DType type, float value);

} // namespace samebits
