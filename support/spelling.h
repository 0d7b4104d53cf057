#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace samebits {

/// "; did you mean 'x'?" if one of `known` is a likely spelling of `word`, and otherwise nothing.
std::string suggestSpelling(std::string_view word, const std::vector<std::string_view>& known);

/// A user's text in single quotes, cut short and with control characters escaped, for a message.
std::string quote(std::string_view text);

} // namespace samebits
