#pragma once

#include "frontend/graph.h"

#include <filesystem>
#include <string_view>

namespace samebits::inline frontend {

/// Reads and checks a graph. A fault is bad input, located in `fileName`.
Graph parseGraph(std::string_view text, std::string_view fileName, bool isFromBundle = false);

/// The text of a graph file, refusing one over the size limit.
std::string readGraphText(const std::filesystem::path& path);

Graph loadGraph(const std::filesystem::path& path);

} // namespace samebits::inline frontend
