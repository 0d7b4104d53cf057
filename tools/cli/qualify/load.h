#pragma once

#include "driver/engine.h"
#include "tools/cli/qualify/cases.h"

#include <future>

namespace samebits::cli {

/// Keeps a GPU busy from two streams of its own, so that other kernels share compute units with matrix work.
class Load {
public:
  Load(const EngineOptions& options, const QualifyCase& work);
  ~Load() { stopping = true; }
  Load(const Load&) = delete;
  Load& operator=(const Load&) = delete;

  /// Returns how many launches ran. Throws what stopped them, if anything did.
  int64_t stop();

private:
  int64_t run() const;

  std::shared_ptr<Gpu> gpu;
  Executable executable;
  std::deque<StagedRun> runs;
  std::atomic<bool> stopping = false;
  std::future<int64_t> running;
};

} // namespace samebits::cli
