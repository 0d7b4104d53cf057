#include "check/bits.h"

#include "support/error.h"

#include <cmath>
#include <cstring>

namespace samebits::check {
namespace {

/// A number that rises by one from each value of the type to the next.
int64_t ordinal(const Tensor& tensor, int64_t index) {
  const int bytes = bytesOf(tensor.dtype());
  uint64_t bits = 0;
  std::memcpy(&bits, tensor.data() + index * bytes, bytes);
  const int unused = 64 - 8 * bytes;
  const int64_t value = static_cast<int64_t>(bits << unused) >> unused;
  return isFloat(tensor.dtype()) && value < 0 ? value ^ (INT64_MAX >> unused) : value;
}

} // namespace

std::optional<BitDifference> compareBits(std::string_view name, const Tensor& expected,
                                         const Tensor& actual) {
  if (expected.dtype() != actual.dtype() || expected.shape() != actual.shape())
    fail(ErrorKind::Internal, "{} changed its type or shape between runs", name);
  std::optional<BitDifference> first;
  if (std::memcmp(expected.data(), actual.data(), expected.byteCount()) == 0)
    return first;
  for (int64_t i = 0, count = expected.elementCount(); i < count; ++i) {
    const int64_t a = ordinal(expected, i);
    const int64_t b = ordinal(actual, i);
    if (a == b || (std::isnan(expected.get(i)) && std::isnan(actual.get(i))))
      continue;
    if (!first)
      first = {.tensor = std::string(name),
               .index = unravel(i, expected.shape()),
               .expected = expected.get(i),
               .actual = actual.get(i),
               .ulps = static_cast<uint64_t>(std::max(a, b)) - static_cast<uint64_t>(std::min(a, b))};
    ++first->count;
  }
  return first;
}

std::optional<BitDifference> compareBits(const TensorMap& expected, const TensorMap& actual) {
  for (const auto& [name, tensor] : expected)
    if (const auto other = actual.find(name); other != actual.end())
      if (auto difference = compareBits(name, tensor, other->second))
        return difference;
  return std::nullopt;
}

std::string describe(const BitDifference& difference) {
  return fmt::format("{}{} is {:.9g} instead of {:.9g}, {} ULP{} apart; {} element{}", difference.tensor,
                     describeShape(difference.index), difference.actual, difference.expected, difference.ulps,
                     difference.ulps == 1 ? "" : "s", difference.count,
                     difference.count == 1 ? " differs" : "s differ");
}

} // namespace samebits::check
