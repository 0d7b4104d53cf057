#pragma once

#include "frontend/tokens.h"

namespace samebits::inline frontend {

/// An expression as it is written.
struct Syntax {
  enum class Kind : uint8_t {
    Number,
    Name,
    Unary,       ///< `token` applied to the one child.
    Chain,       ///< Children joined by `marks` of one precedence, left to right.
    Comparison,  ///< The same, but each mark compares its two neighbours.
    Conditional, ///< The children are the condition and the two sides.
    Call,        ///< Of the function `token`.
    Load,        ///< From the tensor `token`.
    Generator,   ///< The child, for `token` in range(`count`).
  };

  Kind kind = Kind::Number;
  Token token;
  std::vector<Syntax> children;
  std::vector<Token> marks;
  int64_t count = 0;
};

/// Lines of `name = expression`, and the expression that ends them.
struct Statements {
  std::vector<std::pair<Token, Syntax>> bindings;
  Syntax result;
};

/// The result points into `source`.
Statements parseStatements(const Json& source, const std::string& file);

} // namespace samebits::inline frontend
