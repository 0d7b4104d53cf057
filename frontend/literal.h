#pragma once

#include "support/error.h"

#include <cstdint>
#include <string_view>
#include <variant>

namespace samebits::inline frontend {

/// The value of one of Python's number literals, with a minus sign before it if `negated`.
/// Hexadecimal, octal and binary ones may fill all 64 bits.
std::variant<int64_t, double> readLiteral(std::string_view text, bool negated, const SourceLocation& where);

} // namespace samebits::inline frontend
