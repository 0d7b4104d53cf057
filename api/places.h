#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace samebits::inline api {

/// The file name of a graph that a builder made.
inline constexpr std::string_view builtGraphName = "the built graph";

/// For each line of a built graph's text, which nobody has seen, the node or input that it is part of.
using Places = std::vector<std::string>;

/// Puts each place instead of its line and column.
std::string namePlaces(std::string message, const Places& places);

} // namespace samebits::inline api
