#pragma once

#include "fuzz/trial.h"

#include <filesystem>

namespace samebits::fuzz {

/// Each graph runs on this many sets of sizes and inputs, since compiling costs more than running.
inline constexpr int roundsPerGraph = 3;

/// Tests the graph of one seed, and shrinks its first failure.
std::optional<Shrunk> testSeed(uint64_t seed, Mode mode, Tester& tester, int shrinkAttempts);

/// Writes graph.json and inputs.safetensors, and returns the command that replays them.
std::string saveCase(const Case& failing, const std::filesystem::path& folder, const EngineOptions& options);

/// What came of one seed.
struct Outcome {
  uint64_t seed = 0;
  double seconds = 0;
  std::optional<Failure> failure;
  std::string replay;
};

std::string printJunit(std::string_view suite, const std::vector<Outcome>& cases);

} // namespace samebits::fuzz
