#pragma once

#include "driver/engine.h"
#include "tools/cli/report.h"

namespace samebits::cli {

/// A graph file, or a bundle's folder.
struct GraphSource {
  std::string text;
  Graph graph;
  std::shared_ptr<const CompiledProgram> bundled; ///< Null for a graph file.
};

GraphSource loadSource(const std::string& path);

/// What run, check and bench begin with: the graph, its inputs, and an engine with the program compiled.
struct Job {
  GraphSource source;
  TensorMap inputs;
  std::unique_ptr<Engine> engine;

  const Graph& graph() const { return source.graph; }
};

struct JobPolicy {
  Backend withoutGpu = Backend::Eager;
  /// Whether the gradient of an output is made up even when there is an inputs file, which lacks it.
  bool alwaysMakeUpGradients = false;
};

/// Also says on stderr, and in the JSON report, which backend and toolchain will run.
Job prepareJob(const Options& options, const JobPolicy& policy, Report& report);

/// Passes on the compiler's notes, and adds to the JSON report. Returns as in "compiled in 0.41 s by
/// clang 22.1.8".
std::string reportCompilation(const Compilation& compilation, Report& report);

} // namespace samebits::cli
