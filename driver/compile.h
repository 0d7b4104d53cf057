#pragma once

#include "runtime/launch/compiled_program.h"

#include <memory>

namespace samebits::inline codegen {
class KernelCompiler;
}

namespace samebits::inline driver {

struct LowerOptions;

/// Keeps a toolchain running between compilations that share their target and toolchain, and do not overlap.
struct RunningToolchain {
  std::shared_ptr<KernelCompiler> compiler;
};

struct CompileOptions {
  std::string target = "gfx942";
  bool backward = false;
  bool fast = false;     ///< Overrides Graph::deterministic to false.
  std::string toolchain; ///< Empty for SAMEBITS_TOOLCHAIN, or else the first that works.
  bool useCache = true;
  bool runsHere = false;               ///< Keeps to toolchains whose code this machine's driver can load.
  RunningToolchain* running = nullptr; ///< Without it, the toolchain stops after this compilation.
};

struct Compilation {
  std::shared_ptr<const CompiledProgram> compiled;
  bool fromCache = false;
  double seconds = 0;
  /// What the user should hear of: a toolchain passed over, or a cache that cannot be written.
  std::vector<std::string> notes;
};

/// Takes the program from the disk cache, or lowers, compiles, audits and caches it. Thread-safe.
Compilation compile(const Graph& graph, const CompileOptions& options);

/// Lowers and compiles only. For showing the code, which may be just what the audit refuses.
Compilation compileUnaudited(const Graph& graph, const CompileOptions& options);

/// Error(CheckFailed) if a code object holds anything that can make results vary. Float atomics pass
/// unless the program is deterministic.
void auditProgram(const CompiledProgram& compiled);

/// Also refuses a backward pass that the graph cannot have.
LowerOptions lowerOptionsFor(const Graph& graph, const CompileOptions& options);

} // namespace samebits::inline driver
