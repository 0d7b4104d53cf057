#include "runtime/eager/workers.h"

#include "support/interrupt.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <sched.h>
#include <system_error>
#include <thread>
#include <vector>

namespace samebits::eager {
namespace {

int usableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0)
    return CPU_COUNT(&cores);
  return static_cast<int>(std::thread::hardware_concurrency());
}

} // namespace

void Workers::run(int64_t count, const std::function<void(int64_t)>& task) const {
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> done = 0;
  std::once_flag failed;
  std::exception_ptr failure;
  const auto work = [&, stop = StopFlag::watched()](bool reports) {
    const Watching watching(stop);
    try {
      for (int64_t index = next++; index < count; index = next++) {
        checkInterrupt();
        task(index);
        const int64_t finished = ++done;
        if (reports && progress)
          progress(static_cast<double>(finished) / static_cast<double>(count));
      }
    } catch (...) {
      next = count;
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  };
  {
    const int64_t wanted = std::min<int64_t>(count, threads > 0 ? threads : usableCores());
    std::vector<std::jthread> helpers;
    while (std::ssize(helpers) + 1 < wanted) {
      try {
        helpers.emplace_back(work, false);
      } catch (const std::system_error&) {
        break; // Fewer threads give the same result.
      }
    }
    work(true);
  }
  if (failure)
    std::rethrow_exception(failure);
}

void Workers::runAndCommit(int64_t count, const std::function<Commit(int64_t)>& task) const {
  std::mutex mutex;
  std::map<int64_t, Commit> waiting;
  int64_t turn = 0;
  run(count, [&](int64_t index) {
    Commit commit = task(index);
    const std::scoped_lock lock(mutex);
    waiting.emplace(index, std::move(commit));
    for (; waiting.contains(turn); ++turn)
      waiting.extract(turn).mapped()();
  });
}

Workers Workers::part(double from, double to) const {
  if (!progress)
    return *this;
  return {threads, [=, whole = progress](double fraction) { whole(from + (to - from) * fraction); }};
}

} // namespace samebits::eager
