// Stopping long work early. Work calls checkInterrupt() often, and each thread that it starts watches the
// same flag.
#pragma once

#include <atomic>
#include <exception>
#include <functional>

namespace samebits {

/// Not an Error, so that no handler takes it for a failure to work around.
class Interrupted : public std::exception {
public:
  const char* what() const noexcept override { return "interrupted"; }
};

class StopFlag {
public:
  /// Also counts as raised when the flag that this thread watches is.
  StopFlag() : outer(watched()) {}

  void raise() { raised = true; }
  bool isRaised() const { return raised.load(std::memory_order_relaxed) || (outer && outer->isRaised()); }

  /// Null if this thread watches none.
  static const StopFlag* watched();

private:
  std::atomic<bool> raised = false;
  const StopFlag* outer;
};

/// Has this thread watch a flag, which may be null, for as long as it lives.
class Watching {
public:
  explicit Watching(const StopFlag* flag);
  ~Watching();
  Watching(const Watching&) = delete;
  Watching& operator=(const Watching&) = delete;

private:
  const StopFlag* previous;
};

bool isInterrupted();
/// Throws Interrupted if the flag that this thread watches is raised. It costs a few loads.
void checkInterrupt();

/// Runs `work` on another thread, while this one asks `shouldStop` twenty times a second. Once that has said
/// yes, Interrupted is thrown when the work has ended, however it did.
void runInterruptibly(const std::function<void()>& work, const std::function<bool()>& shouldStop);

} // namespace samebits
