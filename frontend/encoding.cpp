#include "frontend/encoding.h"

#include "support/error.h"

#include <cctype>
#include <cstdint>
#include <cstring>
#include <locale>

namespace samebits::inline frontend {
namespace {

template <typename Unit> const auto& utf8() {
  return std::use_facet<std::codecvt<Unit, char8_t, std::mbstate_t>>(std::locale::classic());
}

std::string fromUtf16(std::string_view bytes, bool bigEndian) {
  std::u16string units(bytes.size() / 2, 0);
  std::memcpy(units.data(), bytes.data(), 2 * units.size());
  for (char16_t& unit : units)
    unit = bigEndian ? __builtin_bswap16(unit) : unit;
  std::u8string text(3 * units.size(), 0);
  std::mbstate_t state{};
  const char16_t* read = nullptr;
  char8_t* end = nullptr;
  utf8<char16_t>().out(state, units.data(), units.data() + units.size(), read, text.data(),
                       text.data() + text.size(), end);
  if (read != units.data() + units.size())
    fail(ErrorKind::BadInput, "the file is UTF-16, but holds half of a surrogate pair");
  return {text.data(), end};
}

struct Character {
  char32_t code = 0;
  int length = 0; ///< 0 if it is not well formed.
};

Character firstOf(std::string_view text) {
  const auto* begin = reinterpret_cast<const char8_t*>(text.data());
  std::mbstate_t state{};
  const char8_t* end = begin;
  char32_t code = 0;
  char32_t* written = nullptr;
  utf8<char32_t>().in(state, begin, begin + text.size(), end, &code, &code + 1, written);
  return {code, static_cast<int>(end - begin)};
}

} // namespace

std::string toUtf8(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))
    return fromUtf16(bytes.substr(2), bytes[0] == '\xfe');
  if (bytes.size() >= 4 && (bytes[0] == 0) != (bytes[1] == 0) && (bytes[2] == 0) != (bytes[3] == 0))
    return fromUtf16(bytes, bytes[0] == 0);
  return std::string(bytes.substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0));
}

int utf8Length(std::string_view text) {
  return firstOf(text).length;
}

int wordCharacterLength(std::string_view text) {
  const auto [code, length] = firstOf(text);
  if (code < 0x80)
    return std::isalnum(static_cast<int>(code)) || code == '_';
  const bool isAlphabetic = code >= 0xc0 && code < 0x2000 && code != U'\u00d7' && code != U'\u00f7';
  return isAlphabetic || (code >= 0x3040 && code < 0xd800) ? length : 0;
}

std::string describeCharacter(std::string_view text) {
  const auto [code, length] = firstOf(text);
  if (length == 0)
    return fmt::format("the byte 0x{:02x}, which is not UTF-8", static_cast<uint8_t>(text[0]));
  if (code < 0x20 || code == 0x7f)
    return fmt::format("the control character U+{:04X}", uint32_t{code});
  return length == 1 ? fmt::format("'{}'", text[0])
                     : fmt::format("'{}' (U+{:04X})", text.substr(0, length), uint32_t{code});
}

} // namespace samebits::inline frontend
