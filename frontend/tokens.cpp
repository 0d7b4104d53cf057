#include "frontend/tokens.h"

#include "frontend/encoding.h"
#include "frontend/limits.h"

#include <algorithm>
#include <array>
#include <cctype>

namespace samebits::inline frontend {
namespace {

using namespace std::string_view_literals;

constexpr std::array keywords{"and"sv, "or"sv, "not"sv, "if"sv, "else"sv, "for"sv, "in"sv};
constexpr std::array longMarks{"**"sv, "//"sv, "<<"sv, ">>"sv, "<="sv,
                               ">="sv, "=="sv, "!="sv, "&&"sv, "||"sv};
constexpr std::string_view shortMarks = "+-*/%&|^~<>=()[],.:!?";

bool isDigit(char c) {
  return std::isdigit(static_cast<uint8_t>(c));
}

size_t wordLength(std::string_view text) {
  size_t length = 0;
  while (const int next = wordCharacterLength(text.substr(length)))
    length += next;
  return length;
}

size_t numberLength(std::string_view text) {
  const bool isHex = text.starts_with("0x") || text.starts_with("0X");
  size_t length = 1;
  for (; length < text.size(); ++length) {
    const char c = text[length];
    const bool isExponentSign = (c == '+' || c == '-') && !isHex && std::tolower(text[length - 1]) == 'e';
    if (wordCharacterLength(text.substr(length, 1)) == 0 && c != '.' && !isExponentSign)
      break;
  }
  return length;
}

/// The token that starts `text`; its text is empty if there is none.
Token firstToken(std::string_view text) {
  if (isDigit(text[0]) || (text[0] == '.' && text.size() > 1 && isDigit(text[1])))
    return {Token::Kind::Number, text.substr(0, numberLength(text))};
  if (const std::string_view word = text.substr(0, wordLength(text)); !word.empty())
    return {std::ranges::count(keywords, word) > 0 ? Token::Kind::Mark : Token::Kind::Name, word};
  if (text[0] == '\n' || text[0] == ';')
    return {Token::Kind::LineEnd, text.substr(0, 1)};
  if (std::ranges::count(longMarks, text.substr(0, 2)) > 0)
    return {Token::Kind::Mark, text.substr(0, 2)};
  return {Token::Kind::Mark, text.substr(0, shortMarks.find(text[0]) != std::string_view::npos)};
}

size_t blankLength(std::string_view text) {
  if (text[0] == '#')
    return std::min(text.find('\n'), text.size());
  if (text.starts_with("\\\n") || text.starts_with("\xc2\xa0"))
    return 2;
  return text[0] == ' ' || text[0] == '\t' || text[0] == '\r';
}

class Tokenizer {
public:
  explicit Tokenizer(const std::string& file) : file(file) {}

  void addLine(const Json& line) {
    if (line.kind == Json::Kind::Array || line.kind == Json::Kind::Object || line.kind == Json::Kind::Null)
      failAt({file, line.line, line.column}, "expected an expression in a string, found {}", line.describe());
    for (size_t at = 0; at < line.text.size();) {
      const std::string_view rest = std::string_view(line.text).substr(at);
      if (const size_t blank = blankLength(rest)) {
        at += blank;
        continue;
      }
      Token token = firstToken(rest);
      token.line = line.line;
      token.column = line.columns[at];
      if (token.text.empty())
        failAt({file, token.line, token.column}, "an expression cannot hold {}", describeCharacter(rest));
      if (line.kind == Json::Kind::Bool)
        token.text = line.text == "true" ? "True" : "False";
      add(token);
      at += token.text.size();
    }
    end = {Token::Kind::LineEnd, "", line.line, line.columns.back()};
    add(end);
  }

  std::vector<Token> finish(const Json& source) {
    tokens.push_back(end.line > 0 ? Token{Token::Kind::End, "", end.line, end.column}
                                  : Token{Token::Kind::End, "", source.line, source.column});
    return std::move(tokens);
  }

private:
  void add(const Token& token) {
    if (std::ssize(tokens) > 4 * limits::expressionTerms)
      failAt({file, token.line, token.column}, "the expression is over the limit of {} terms",
             limits::expressionTerms);
    openBrackets += (token.text == "(" || token.text == "[") - (token.text == ")" || token.text == "]");
    const bool continuesLine = token.kind == Token::Kind::LineEnd && token.text != ";" && openBrackets > 0;
    if (!continuesLine)
      tokens.push_back(token);
  }

  const std::string& file;
  std::vector<Token> tokens;
  Token end;
  int openBrackets = 0;
};

} // namespace

std::vector<Token> tokenize(const Json& source, const std::string& file) {
  Tokenizer tokenizer(file);
  if (source.kind == Json::Kind::Array)
    for (const Json& line : source.items)
      tokenizer.addLine(line);
  else
    tokenizer.addLine(source);
  return tokenizer.finish(source);
}

} // namespace samebits::inline frontend
