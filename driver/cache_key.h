#pragma once

#include "codegen/toolchain/toolchain.h"
#include "driver/lower.h"

namespace samebits::inline driver {

/// All of a graph that can reach its code: not its file, its spacing, nor how inputs are made up.
std::string structureOf(const Graph& graph);

/// The graph's structure, the options, the toolchains' files, the numerics version and this very build.
std::string cacheKey(const Graph& graph, const LowerOptions& options,
                     const std::vector<Toolchain>& toolchains);

} // namespace samebits::inline driver
