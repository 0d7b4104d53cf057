#pragma once

#include "frontend/json.h"

namespace samebits::inline frontend {

struct Token {
  enum class Kind : uint8_t { Name, Number, Mark, LineEnd, End };

  Kind kind = Kind::End;
  std::string_view text; ///< Points into the Json. Keywords are marks.
  int line = 0;
  int column = 0;
};

/// Splits an expression, given as a scalar or a list of lines, as Python would. The last token is End.
std::vector<Token> tokenize(const Json& source, const std::string& file);

} // namespace samebits::inline frontend
