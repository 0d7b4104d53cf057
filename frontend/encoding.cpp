#include "frontend/encoding.h"

#include <fmt/core.h>

#include <bit>
#include <cctype>
#include <cstdint>

namespace samebits {
namespace {

std::string fromUtf16(std::string_view bytes, bool bigEndian) {
  const auto unit = [&](size_t at) -> char32_t {
    return static_cast<uint8_t>(bytes[at + !bigEndian]) << 8 | static_cast<uint8_t>(bytes[at + bigEndian]);
  };
  std::string text;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if (isHighSurrogate(code) && at + 3 < bytes.size() && isLowSurrogate(unit(at + 2))) {
      at += 2;
      code = joinSurrogates(code, unit(at));
    }
    appendUtf8(text, code);
  }
  return text;
}

char32_t decode(std::string_view character) {
  char32_t code =
      static_cast<uint8_t>(character[0]) & (character.size() == 1 ? 0x7f : 0x7f >> character.size());
  for (const char byte : character.substr(1))
    code = code << 6 | (byte & 0x3f);
  return code;
}

} // namespace

std::string toUtf8(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))
    return fromUtf16(bytes.substr(2), bytes[0] == '\xfe');
  if (bytes.size() >= 4 && (bytes[0] == 0) != (bytes[1] == 0) && (bytes[2] == 0) != (bytes[3] == 0))
    return fromUtf16(bytes, bytes[0] == 0);
  return std::string(bytes.substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0));
}

void appendUtf8(std::string& text, char32_t codePoint) {
  const int tail = (codePoint >= 0x80) + (codePoint >= 0x800) + (codePoint >= 0x10000);
  text += static_cast<char>((tail > 0 ? 0xff80 >> tail : 0) | codePoint >> (6 * tail));
  for (int i = tail; i-- > 0;)
    text += static_cast<char>(0x80 | ((codePoint >> (6 * i)) & 0x3f));
}

int utf8Length(std::string_view text) {
  if (text.empty())
    return 0;
  const int length = std::countl_one(static_cast<uint8_t>(text[0]));
  if (length == 0)
    return 1;
  if (length == 1 || length > 4 || length > std::ssize(text))
    return 0;
  const char32_t code = decode(text.substr(0, length));
  std::string canonical;
  appendUtf8(canonical, code);
  const bool isCharacter = code <= 0x10ffff && !isHighSurrogate(code) && !isLowSurrogate(code);
  return isCharacter && canonical == text.substr(0, length) ? length : 0;
}

int wordCharacterLength(std::string_view text) {
  const int length = utf8Length(text);
  const char32_t code = length == 0 ? 0 : decode(text.substr(0, length));
  if (code < 0x80)
    return std::isalnum(static_cast<int>(code)) || code == '_';
  const bool isAlphabetic = code >= 0xc0 && code < 0x2000 && code != U'\u00d7' && code != U'\u00f7';
  return isAlphabetic || (code >= 0x3040 && code < 0xd800) ? length : 0;
}

std::string describeCharacter(std::string_view text) {
  const int length = utf8Length(text);
  if (length == 0)
    return fmt::format("the byte 0x{:02x}, which is not UTF-8", static_cast<uint8_t>(text[0]));
  const uint32_t code = decode(text.substr(0, length));
  if (code < 0x20 || code == 0x7f)
    return fmt::format("the control character U+{:04X}", code);
  return length == 1 ? fmt::format("'{}'", text[0])
                     : fmt::format("'{}' (U+{:04X})", text.substr(0, length), code);
}

} // namespace samebits
