#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace samebits::cli {

struct FuzzOptions {
  int64_t count = 0; ///< 0 if it is not given, as are the seconds.
  double seconds = 0;
  int shrinkAttempts = 300;
  bool sweep = false;
  std::string junit;
};

struct QualifyOptions {
  double seconds = 270;
  int64_t length = INT32_MAX;
  std::vector<std::string> only;
};

/// The command line, parsed. Each command reads the part that it takes.
struct Options {
  std::string graph;
  std::vector<std::string> files; ///< For audit.
  std::string inputs;
  std::string out;
  std::string emit;
  std::string target;
  std::string backend;
  std::string toolchain;
  std::vector<std::string> sizes; ///< Each `NAME=N`.
  uint64_t seed = 0;
  uint64_t scheduleSeed = 0;
  uint32_t computeUnits = 0;
  int device = 0;
  bool cdna3Rounding = false;
  bool grad = false;
  bool fast = false;
  bool noCache = false;
  bool profile = false;
  bool json = false;
  FuzzOptions fuzz;
  QualifyOptions qualify;
};

/// Each returns the exit code, or throws.
int runCommand(const Options& options);
int compileCommand(const Options& options);
int checkCommand(const Options& options);
int auditCommand(const Options& options);
int fuzzCommand(const Options& options);
int benchCommand(const Options& options);
int qualifyCommand(const Options& options);
int doctorCommand(const Options& options);

} // namespace samebits::cli
