#pragma once

#include "frontend/graph.h"
#include "runtime/program.h"

namespace samebits::inline runtime {

struct CompiledProgram {
  Program program;
  std::vector<std::string> objects; ///< One for each Kernel::module.
  std::string toolchain;            ///< As in "hiprtc 6.4 (LLVM 21.1.8)".
  int numerics = numericsVersion;   ///< A bundle keeps that of the release that wrote it.
};

/// Bad input unless every index in the program lies within the program and the graph.
void validateProgram(const Graph& graph, const CompiledProgram& compiled);

} // namespace samebits::inline runtime
