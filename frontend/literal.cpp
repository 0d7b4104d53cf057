#include "frontend/literal.h"

#include "support/spelling.h"

#include <cctype>
#include <charconv>
#include <limits>

namespace samebits::inline frontend {

std::variant<int64_t, double> readLiteral(std::string_view text, bool negated, const SourceLocation& where) {
  std::string digits(text);
  std::erase(digits, '_');
  const int letter = digits.size() > 2 && digits[0] == '0' ? std::tolower(digits[1]) : 0;
  const int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
  const char* const end = digits.data() + digits.size();

  uint64_t whole = 0;
  if (const auto read = std::from_chars(digits.data() + (base == 10 ? 0 : 2), end, whole, base);
      read.ptr == end) {
    const uint64_t largest = uint64_t{std::numeric_limits<int64_t>::max()} + negated;
    if (read.ec != std::errc() || (base == 10 && whole > largest))
      failAt(where, "the integer {} does not fit in 64 bits", quote(text));
    if (base == 10 && digits[0] == '0' && whole != 0)
      failAt(where, "the integer {} has a leading zero; octal is written 0o17", quote(text));
    return static_cast<int64_t>(negated ? -whole : whole);
  }
  double real = 0;
  const auto read = std::from_chars(digits.data(), end, real);
  if (read.ptr != end)
    failAt(where, "{} is not a number", quote(text));
  if (read.ec != std::errc())
    failAt(where, "the number {} is out of range; infinity is written inf", quote(text));
  return negated ? -real : real;
}

} // namespace samebits::inline frontend
