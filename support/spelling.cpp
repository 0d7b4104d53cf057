#include "support/spelling.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

namespace samebits {
namespace {

constexpr size_t longestWord = 64;

/// Counts insertions, deletions, changes and swaps of neighbours, ignoring case.
size_t editDistance(std::string_view a, std::string_view b) {
  const auto same = [&](size_t i, size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i])) == std::tolower(static_cast<unsigned char>(b[j]));
  };
  std::vector cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i)
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] =
          std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + !same(i - 1, j - 1)});
      if (i > 1 && j > 1 && same(i - 1, j - 2) && same(i - 2, j - 1))
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  return cost[a.size()][b.size()];
}

} // namespace

std::string suggestSpelling(std::string_view word, const std::vector<std::string_view>& known) {
  if (word.size() > longestWord)
    return "";
  std::string_view best;
  size_t bestDistance = std::min((word.size() + 3) / 3 + 1, word.size());
  for (const std::string_view candidate : known) {
    if (candidate.size() > longestWord)
      continue;
    if (const size_t distance = editDistance(word, candidate); distance < bestDistance) {
      best = candidate;
      bestDistance = distance;
    }
  }
  return best.empty() ? "" : fmt::format("; did you mean {}?", quote(best));
}

std::string quote(std::string_view text) {
  size_t length = std::min(text.size(), longestWord);
  while (length > 0 && length < text.size() && (text[length] & 0xc0) == 0x80) // Not inside a character.
    --length;
  std::string result = "'";
  for (const char c : text.substr(0, length)) {
    const auto code = static_cast<unsigned char>(c);
    result += code < 0x20 || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, c);
  }
  return result + (length < text.size() ? "...'" : "'");
}

} // namespace samebits
