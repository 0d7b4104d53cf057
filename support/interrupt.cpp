#include "support/interrupt.h"

#include "support/classic_locale.h"

#include <future>
#include <utility>

namespace samebits {
namespace {

thread_local const StopFlag* watchedFlag = nullptr;

} // namespace

const StopFlag* StopFlag::watched() {
  return watchedFlag;
}

Watching::Watching(const StopFlag* flag) : previous(std::exchange(watchedFlag, flag)) {}

Watching::~Watching() {
  watchedFlag = previous;
}

bool isInterrupted() {
  return watchedFlag && watchedFlag->isRaised();
}

void checkInterrupt() {
  if (isInterrupted())
    throw Interrupted();
}

void runInterruptibly(const std::function<void()>& work, const std::function<bool()>& shouldStop) {
  StopFlag flag;
  std::future<void> running = std::async(std::launch::async, [&] {
    const Watching watching(&flag);
    const ClassicLocale locale;
    work();
  });
  while (running.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout) {
    if (shouldStop()) {
      flag.raise();
      running.wait();
      throw Interrupted();
    }
  }
  running.get();
}

} // namespace samebits
