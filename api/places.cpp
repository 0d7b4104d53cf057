#include "api/places.h"

#include <fmt/core.h>

#include <charconv>

namespace samebits::inline api {

std::string namePlaces(std::string message, const Places& places) {
  const std::string mark = fmt::format("{}:", builtGraphName);
  for (size_t at = 0; (at = message.find(mark, at)) != std::string::npos; ++at) {
    const char* end = message.data() + message.size();
    size_t line = 0;
    size_t column = 0;
    const char* colon = std::from_chars(message.data() + at + mark.size(), end, line).ptr;
    if (line == 0 || line > places.size() || *colon != ':')
      continue;
    const char* after = std::from_chars(colon + 1, end, column).ptr;
    message.replace(at, after - &message[at], places[line - 1]);
  }
  return message;
}

} // namespace samebits::inline api
