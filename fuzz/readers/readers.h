#pragma once

#include <string_view>

/// Each gives untrusted bytes to one reader, uses what it accepts, and returns whether it was accepted.
/// An Error for bad input is the right answer to most bytes; any other exception escapes.
namespace samebits::fuzz {

bool feedGraph(std::string_view bytes);
bool feedExpression(std::string_view bytes);
bool feedSafetensors(std::string_view bytes);
/// A manifest. Its code objects are empty.
bool feedBundle(std::string_view bytes);

} // namespace samebits::fuzz
