#pragma once

#include "driver/engine.h"
#include "tools/cli/qualify/cases.h"
#include "tools/cli/report.h"

namespace samebits::cli {

struct TrialResult {
  bool passed = true;
  std::vector<std::string> lines; ///< For the terminal.
  Json::Members details;          ///< For the report.
  std::vector<int> promisesHeld;
};

/// Parity with eager in f64, and each promise.
TrialResult checkCase(Engine& engine, const QualifyCase& checked);

/// Each direction's time beside the model's, and whether the bits repeat when the whole GPU is in use.
TrialResult timeCase(Engine& engine, const QualifyCase& timed);

} // namespace samebits::cli
