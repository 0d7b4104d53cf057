#include "frontend/syntax.h"

#include "frontend/limits.h"
#include "support/spelling.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace samebits::inline frontend {
namespace {

/// Python's, loosest first.
enum Precedence : uint8_t {
  None,
  Or,
  And,
  Not,
  Compare,
  BitOr,
  BitXor,
  BitAnd,
  Shift,
  Sum,
  Product,
  Sign,
  Power
};

Precedence infixPrecedence(const Token& token) {
  static constexpr std::array<std::pair<std::string_view, Precedence>, 20> table{{
      {"or", Or},      {"and", And},    {"<", Compare},  {"<=", Compare}, {">", Compare},
      {">=", Compare}, {"==", Compare}, {"!=", Compare}, {"|", BitOr},    {"^", BitXor},
      {"&", BitAnd},   {"<<", Shift},   {">>", Shift},   {"+", Sum},      {"-", Sum},
      {"*", Product},  {"/", Product},  {"//", Product}, {"%", Product},  {"**", Power},
  }};
  for (const auto& [text, precedence] : table)
    if (text == token.text)
      return precedence;
  return None;
}

/// Advice for a token that other languages, or Python outside an expression, would allow.
std::string_view adviceFor(std::string_view text) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 8> table{{
      {"&&", "; write 'and'"},
      {"||", "; write 'or'"},
      {"!", "; write 'not'"},
      {"?", "; write 'a if condition else b'"},
      {"=", "; '==' compares, and only 'name = expression' assigns"},
      {":", "; there are no slices, so index each axis with one integer"},
      {"[", "; a load is written t[i, j]"},
      {".", "; there are no modules or methods, so write a plain call such as tanh(x)"},
  }};
  for (const auto& [mark, advice] : table)
    if (mark == text)
      return advice;
  return "";
}

class Parser {
public:
  Parser(const Json& source, const std::string& file) : file(file), tokens(tokenize(source, file)) {}

  Statements parse() {
    Statements statements;
    skipLineEnds();
    while (peek().kind == Token::Kind::Name && tokens[position + 1].text == "=") {
      const Token name = next();
      next();
      statements.bindings.emplace_back(name, parseLine());
      if (peek().kind == Token::Kind::End)
        failAt(at(name), "the last line assigns to {}, but must be an expression that gives the result",
               quote(name.text));
    }
    if ((peek().text == "return" || peek().text == "lambda" || peek().text == "def") &&
        tokens[position + 1].kind == Token::Kind::Name)
      failAt(at(peek()), "write the expression alone, without {}", quote(peek().text));
    statements.result = parseLine();
    if (peek().kind != Token::Kind::End)
      failAt(at(peek()), "this follows the result; each line but the last must be 'name = expression'");
    return statements;
  }

private:
  SourceLocation at(const Token& token) const { return {file, token.line, token.column}; }
  const Token& peek() const { return tokens[position]; }
  const Token& next() { return tokens[position++]; }

  bool take(std::string_view text) {
    const bool found = peek().text == text;
    position += found;
    return found;
  }

  [[noreturn]] void failExpecting(std::string_view wanted) const {
    const bool ended = peek().kind == Token::Kind::End || peek().kind == Token::Kind::LineEnd;
    failAt(at(peek()), "expected {}, found {}{}", wanted,
           ended ? "the end of the expression" : quote(peek().text), adviceFor(peek().text));
  }

  void expect(std::string_view text) {
    if (!take(text))
      failExpecting(quote(text));
  }

  void skipLineEnds() {
    while (peek().kind == Token::Kind::LineEnd)
      next();
  }

  Syntax parseLine() {
    Syntax syntax = parseExpression(0);
    if (peek().kind != Token::Kind::LineEnd)
      failExpecting("an operator");
    skipLineEnds();
    return syntax;
  }

  Syntax parseExpression(int depth) {
    Syntax value = parseOperators(Or, depth);
    if (peek().text != "if")
      return value;
    Syntax conditional{Syntax::Kind::Conditional, next()};
    conditional.children.push_back(parseOperators(Or, depth + 1));
    conditional.children.push_back(std::move(value));
    expect("else");
    conditional.children.push_back(parseExpression(depth + 1));
    return conditional;
  }

  /// Takes operators that bind at least as tightly as `loosest`. Chains stay flat, so long sums do not nest.
  Syntax parseOperators(int loosest, int depth) {
    if (depth > limits::expressionNesting)
      failAt(at(peek()), "the expression's nesting is over the limit of {} levels",
             limits::expressionNesting);
    Syntax left = parsePrefix(loosest, depth);
    for (Precedence level = infixPrecedence(peek()); level >= loosest; level = infixPrecedence(peek())) {
      Syntax chain{level == Compare ? Syntax::Kind::Comparison : Syntax::Kind::Chain, peek()};
      chain.children.push_back(std::move(left));
      while (infixPrecedence(peek()) == level) {
        chain.marks.push_back(next());
        chain.children.push_back(parseOperators(level == Power ? Sign : level + 1, depth + 1));
      }
      left = std::move(chain);
    }
    return left;
  }

  Syntax parsePrefix(int loosest, int depth) {
    const std::string_view text = peek().text;
    if (text != "-" && text != "+" && text != "~" && (text != "not" || loosest > Not))
      return parseAtom(depth);
    Syntax unary{Syntax::Kind::Unary, next()};
    unary.children.push_back(parseOperators(text == "not" ? Not : Sign, depth + 1));
    return unary;
  }

  Syntax parseAtom(int depth) {
    if (peek().kind == Token::Kind::Number)
      return {Syntax::Kind::Number, next()};
    if (take("(")) {
      Syntax inner = parseItem(depth + 1);
      expect(")");
      return inner;
    }
    if (take("[")) {
      Syntax inner = parseItem(depth + 1);
      if (inner.kind != Syntax::Kind::Generator)
        failAt(at(inner.token), "an expression has no lists; put the values in an input tensor");
      expect("]");
      return inner;
    }
    if (peek().kind != Token::Kind::Name)
      failExpecting("a value");
    const Token name = next();
    if (peek().text == ".")
      failExpecting("an operator");
    if (take("("))
      return {Syntax::Kind::Call, name, parseItems(")", depth + 1)};
    if (take("["))
      return {Syntax::Kind::Load, name, parseItems("]", depth + 1)};
    return {Syntax::Kind::Name, name};
  }

  std::vector<Syntax> parseItems(std::string_view closer, int depth) {
    std::vector<Syntax> items;
    while (!take(closer)) {
      items.push_back(parseItem(depth));
      if (peek().text == "=")
        failAt(at(peek()), "arguments go by position, without names; '==' compares");
      if (!take(",") && peek().text != closer)
        failExpecting(fmt::format("',' or '{}'", closer));
    }
    return items;
  }

  /// An expression or a generator.
  Syntax parseItem(int depth) {
    Syntax term = parseExpression(depth);
    if (!take("for"))
      return term;
    if (peek().kind != Token::Kind::Name)
      failExpecting("a name");
    Syntax generator{Syntax::Kind::Generator, next()};
    generator.children.push_back(std::move(term));
    for (const std::string_view text : {"in", "range", "("})
      expect(text);
    generator.count = parseRangeLength();
    return generator;
  }

  int64_t parseRangeLength() {
    const Token& token = peek();
    std::string digits(token.text);
    std::erase(digits, '_');
    int64_t count = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), count);
    if (token.kind != Token::Kind::Number || *end != 0 || tokens[position + 1].text != ")")
      failAt(at(token),
             "range takes one literal whole number, as in range(4), since reductions are unrolled");
    if (error != std::errc() || count > limits::rangeLength)
      failAt(at(token), "this range is over the limit of {} for unrolling", limits::rangeLength);
    position += 2;
    return count;
  }

  const std::string& file;
  std::vector<Token> tokens;
  size_t position = 0;
};

} // namespace

Statements parseStatements(const Json& source, const std::string& file) {
  return Parser(source, file).parse();
}

} // namespace samebits::inline frontend
