#pragma once

#include <string>
#include <string_view>

namespace samebits::inline frontend {

/// UTF-8 without a byte order mark, from UTF-8 or from the UTF-16 that Windows tools write.
std::string toUtf8(std::string_view bytes);

/// The length of the well-formed UTF-8 character that starts `text`, or 0.
int utf8Length(std::string_view text);

/// The length of the letter, digit or underscore that starts `text`, or 0. Beyond ASCII it goes by blocks,
/// which leave out the signs, spaces and quotes that come with pasted formulas.
int wordCharacterLength(std::string_view text);

/// Names the character that starts `text` in a message, with its code if it is not plain ASCII.
std::string describeCharacter(std::string_view text);

} // namespace samebits::inline frontend
