#pragma once

#include <cstdint>
#include <functional>

namespace samebits::eager {

/// What a task leaves to be done in the order of the tasks, one at a time: adding to a shared sum.
using Commit = std::function<void()>;

/// Spreads numbered tasks over threads, the caller's among them.
struct Workers {
  int threads = 0; ///< 0 takes every core that the process may use.
  /// Called on the caller's thread, with the fraction of the tasks that are done.
  std::function<void(double)> progress;

  /// The first exception stops the tasks, and is thrown again here.
  void run(int64_t count, const std::function<void(int64_t)>& task) const;
  void runAndCommit(int64_t count, const std::function<Commit(int64_t)>& task) const;

  /// The same workers, reporting their progress as the part from `from` to `to` of this one's.
  Workers part(double from, double to) const;
};

inline int64_t divideRoundingUp(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

} // namespace samebits::eager
