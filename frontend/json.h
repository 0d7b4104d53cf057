#pragma once

#include "support/error.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace samebits::inline frontend {

/// A JSON value that knows its place in the file, which general JSON libraries do not keep.
struct Json {
  enum class Kind : uint8_t { Null, Bool, Number, String, Array, Object };

  Kind kind = Kind::Null;
  std::string text;         ///< A string's contents, or any other scalar as it is written.
  std::vector<Json> items;  ///< An array's items, or an object's values.
  std::vector<Json> keys;   ///< An object's keys, all distinct.
  std::vector<int> columns; ///< For a scalar: the column of each byte of `text`, and of its end.
  int line = 0;
  int column = 0;

  /// An object's value for `key`. A null counts as absent.
  const Json* find(std::string_view key) const;
  /// For messages: "a list", "the number 3", ...
  std::string describe() const;
};

/// Also reads byte order marks, UTF-16, comments and trailing commas. A repeated key is bad input.
Json parseJson(std::string_view bytes, const std::string& fileName);

/// In double quotes, with escapes.
std::string toJsonString(std::string_view text);

} // namespace samebits::inline frontend
