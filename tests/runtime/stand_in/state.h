#pragma once

#include "emulator/emulator.h"
#include "support/stopwatch.h"
#include "tests/runtime/stand_in_hip.h"

#pragma GCC visibility push(default)
#include <hip/hip_runtime_api.h>
#pragma GCC visibility pop

#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <stdexcept>

namespace stand_in {

using Work = std::function<void()>;

inline constexpr int deviceCount = 2;

struct State {
  std::mutex mutex;
  std::array<samebits::emulator::Memory, deviceCount> memories;
  std::map<void*, size_t> allocations;
  std::set<hipStream_t> streams;
  std::map<std::string, long> calls;
  samebits::Stopwatch clock;
};

State& state();
inline thread_local int currentDevice = 0;

/// A misuse of HIP.
struct Refusal : std::runtime_error {
  Refusal(const char* rule, hipError_t code) : std::runtime_error(rule), code(code) {}
  hipError_t code;
};

inline void require(bool holds, const char* rule, hipError_t code = hipErrorInvalidValue) {
  if (!holds)
    throw Refusal(rule, code);
}

/// Counts the call, and runs its body under the lock.
hipError_t call(const Work& body, const char* function = __builtin_FUNCTION());

/// Runs the work, queues it or captures it, as the stream requires.
void enqueue(hipStream_t stream, Work work);
void finishDevice();
/// For calls that are unsafe beside a capture unless the thread's mode is relaxed.
void requireSafeMode();
/// For calls that no capture survives.
void requireNoCapture();

} // namespace stand_in
