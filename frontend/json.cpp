// Errors in expressions need the column of each character of a string, and files may have `#` comments and
// trailing commas. nlohmann's parser offers neither, so it only decodes escapes here.

#include "frontend/json.h"

#include "frontend/encoding.h"
#include "frontend/limits.h"
#include "support/spelling.h"

#include <nlohmann/json.hpp>

#include <cctype>
#include <charconv>
#include <map>

namespace samebits::inline frontend {
namespace {

bool isNumber(std::string_view word) {
  double value = 0;
  const size_t firstDigit = word.starts_with('-') ? 1 : 0;
  return word.size() > firstDigit && (std::isdigit(word[firstDigit]) || word[firstDigit] == '.') &&
         std::from_chars(word.begin(), word.end(), value).ptr == word.end();
}

class JsonReader {
public:
  JsonReader(std::string_view text, const std::string& file) : rest(text), here{file, 1, 1} {}

  Json readDocument() {
    skipBlanks();
    if (rest.empty())
      failAt(here, "the file is empty; expected a JSON object");
    Json document = readValue(0);
    if (!rest.empty())
      failExpecting("the end of the file");
    return document;
  }

private:
  void advance(size_t count = 1) {
    for (; count > 0 && !rest.empty(); --count) {
      const char passed = rest[0];
      rest.remove_prefix(1);
      if (passed == '\n' || (passed == '\r' && !rest.starts_with('\n'))) {
        ++here.line;
        here.column = 1;
      } else if ((passed & 0xc0) != 0x80) {
        ++here.column;
      }
    }
  }

  void skipBlanks() {
    while (!rest.empty()) {
      if (std::string_view(" \t\r\n").find(rest[0]) != std::string_view::npos) {
        advance();
      } else if (rest.starts_with("\xc2\xa0")) { // A no-break space, as pasted from a web page.
        advance(2);
      } else if (rest.starts_with("//") || rest.starts_with('#')) {
        advance(rest.find_first_of("\r\n"));
      } else if (rest.starts_with("/*")) {
        const size_t end = rest.find("*/", 2);
        if (end == std::string_view::npos)
          failAt(here, "this comment is never closed");
        advance(end + 2);
      } else {
        return;
      }
    }
  }

  bool take(char mark) {
    if (!rest.starts_with(mark))
      return false;
    advance();
    skipBlanks();
    return true;
  }

  [[noreturn]] void failExpecting(std::string_view wanted) const {
    const bool otherQuote =
        rest.starts_with('\'') || rest.starts_with("\u201c") || rest.starts_with("\u2018");
    failAt(here, "expected {}, found {}{}", wanted,
           rest.empty() ? "the end of the file" : describeCharacter(rest),
           otherQuote ? "; JSON strings take plain double quotes" : "");
  }

  SourceLocation startOf(const Json& value) const { return {here.file, value.line, value.column}; }

  Json readValue(int depth) {
    if (depth > limits::jsonNesting)
      failAt(here, "the nesting is over the limit of {} levels", limits::jsonNesting);
    if (++valueCount > limits::jsonValues)
      failAt(here, "the file is over the limit of {} JSON values", limits::jsonValues);
    Json value{.line = here.line, .column = here.column};
    if (take('{'))
      readObject(value, depth);
    else if (take('['))
      readArray(value, depth);
    else if (rest.starts_with('"'))
      readString(value);
    else
      readWord(value);
    skipBlanks();
    return value;
  }

  void readObject(Json& object, int depth) {
    object.kind = Json::Kind::Object;
    std::map<std::string, int> firstLines;
    while (!take('}')) {
      if (!rest.starts_with('"'))
        failExpecting("a key in double quotes or '}'");
      const Json& key = object.keys.emplace_back(readValue(depth + 1));
      if (const auto [first, isNew] = firstLines.emplace(key.text, key.line); !isNew)
        failAt(startOf(key), "the key {} is repeated; it is first on line {}", quote(key.text),
               first->second);
      if (!take(':'))
        failExpecting("':'");
      object.items.push_back(readValue(depth + 1));
      if (!take(',') && !rest.starts_with('}'))
        failExpecting("',' or '}'");
    }
  }

  void readArray(Json& array, int depth) {
    array.kind = Json::Kind::Array;
    while (!take(']')) {
      array.items.push_back(readValue(depth + 1));
      if (!take(',') && !rest.starts_with(']'))
        failExpecting("',' or ']'");
    }
  }

  void readWord(Json& value) {
    while (!rest.empty() && (std::isalnum(static_cast<uint8_t>(rest[0])) ||
                             std::string_view("+-._").find(rest[0]) != std::string_view::npos)) {
      value.text += rest[0];
      value.columns.push_back(here.column);
      advance();
    }
    value.columns.push_back(here.column);
    if (value.text.empty())
      failExpecting("a value");
    if (value.text == "true" || value.text == "false") {
      value.kind = Json::Kind::Bool;
    } else if (isNumber(value.text)) {
      value.kind = Json::Kind::Number;
    } else if (value.text != "null") {
      const std::string hint =
          suggestSpelling(value.text == "None" ? "null" : value.text, {"true", "false", "null"});
      failAt(startOf(value), "{} is not a JSON value{}", quote(value.text),
             hint.empty() ? "; a name or an expression goes in double quotes" : hint);
    }
  }

  void readString(Json& value) {
    value.kind = Json::Kind::String;
    advance();
    while (!rest.starts_with('"')) {
      const int column = here.column;
      if (rest.empty() || rest[0] == '\n' || rest[0] == '\r')
        failAt(startOf(value), "this string is not closed on its line");
      if (rest[0] == '\\') {
        value.text += readEscape();
      } else {
        const int length = utf8Length(rest);
        if (length == 0 || (static_cast<uint8_t>(rest[0]) < 0x20 && rest[0] != '\t'))
          failExpecting("text");
        value.text += rest.substr(0, length);
        advance(length);
      }
      value.columns.resize(value.text.size(), column);
    }
    value.columns.push_back(here.column);
    advance();
  }

  /// An escape has two characters, or six, or twelve for a surrogate pair.
  std::string readEscape() {
    for (const size_t length : {2, 6, 12})
      if (const auto text =
              nlohmann::json::parse(fmt::format("\"{}\"", rest.substr(0, length)), nullptr, false);
          text.is_string()) {
        advance(length);
        return text;
      }
    failAt(here, "{}",
           rest.starts_with("\\ud") || rest.starts_with("\\uD")
               ? "a \\u escape holds half of a surrogate pair"
               : "unknown escape in a string; a backslash is written \\\\");
  }

  std::string_view rest;
  SourceLocation here;
  int valueCount = 0;
};

} // namespace

const Json* Json::find(std::string_view key) const {
  for (size_t i = 0; i < keys.size(); ++i)
    if (keys[i].text == key && items[i].kind != Kind::Null)
      return &items[i];
  return nullptr;
}

std::string Json::describe() const {
  switch (kind) {
  case Kind::Number: return "the number " + text.substr(0, 40);
  case Kind::String: return "the string " + quote(text);
  case Kind::Array: return "a list";
  case Kind::Object: return "an object";
  default: return text;
  }
}

Json parseJson(std::string_view bytes, const std::string& fileName) {
  const std::string text = toUtf8(bytes);
  return JsonReader(text, fileName).readDocument();
}

std::string toJsonString(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

} // namespace samebits::inline frontend
