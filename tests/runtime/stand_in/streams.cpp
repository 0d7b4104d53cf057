// Streams, events and graph capture.

#include "tests/runtime/stand_in/state.h"

#include <thread>
#include <utility>

using namespace stand_in;

// NOLINTBEGIN(readability-identifier-naming): the header names these.
struct ihipStream_t {
  int device;
  bool blocking;
  std::vector<Work> pending;
  hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
  hipStreamCaptureMode mode = hipStreamCaptureModeGlobal;
  std::thread::id capturer;
  std::vector<Work> captured;
};

struct ihipGraph {
  std::vector<Work> nodes;
};

struct hipGraphExec : ihipGraph {};

struct ihipEvent_t {
  double seconds = -1;
};
// NOLINTEND(readability-identifier-naming)

namespace {

thread_local hipStreamCaptureMode threadMode = hipStreamCaptureModeGlobal;

ihipStream_t& known(hipStream_t stream) {
  require(state().streams.contains(stream), "no such stream", hipErrorInvalidHandle);
  return *stream;
}

void finish(ihipStream_t& stream) {
  for (const Work& work : std::exchange(stream.pending, {}))
    work();
}

void invalidateIf(const std::function<bool(const ihipStream_t&)>& conflicts) {
  bool any = false;
  for (hipStream_t stream : state().streams) {
    if (stream->status != hipStreamCaptureStatusNone && conflicts(*stream)) {
      stream->status = hipStreamCaptureStatusInvalidated;
      any = true;
    }
  }
  require(!any, "this invalidates a stream capture", hipErrorStreamCaptureUnsupported);
}

} // namespace

void stand_in::requireNoCapture() {
  invalidateIf([](const ihipStream_t&) { return true; });
}

void stand_in::requireSafeMode() {
  invalidateIf([](const ihipStream_t& stream) {
    if (threadMode == hipStreamCaptureModeRelaxed || stream.mode == hipStreamCaptureModeRelaxed)
      return false;
    return stream.capturer == std::this_thread::get_id() ||
           (threadMode == hipStreamCaptureModeGlobal && stream.mode == hipStreamCaptureModeGlobal);
  });
}

void stand_in::finishDevice() {
  for (hipStream_t stream : state().streams)
    if (stream->device == currentDevice)
      finish(*stream);
}

void stand_in::enqueue(hipStream_t stream, Work work) {
  if (!stream) {
    invalidateIf([](const ihipStream_t& other) { return other.blocking; });
    for (hipStream_t other : state().streams)
      if (other->blocking && other->device == currentDevice)
        finish(*other);
    return work();
  }
  require(known(stream).device == currentDevice, "the stream belongs to another device",
          hipErrorInvalidHandle);
  require(stream->status != hipStreamCaptureStatusInvalidated, "the capture is invalid",
          hipErrorStreamCaptureInvalidated);
  (stream->status == hipStreamCaptureStatusActive ? stream->captured : stream->pending)
      .push_back(std::move(work));
}

hipError_t hipDeviceSynchronize() {
  return call([] {
    requireNoCapture();
    finishDevice();
  });
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
  return call([&] {
    require(flags == hipStreamDefault || flags == hipStreamNonBlocking, "the flags are unknown");
    *stream = *state().streams.insert(new ihipStream_t{currentDevice, flags == hipStreamDefault}).first;
  });
}

hipError_t hipStreamDestroy(hipStream_t stream) {
  return call([&] {
    finish(known(stream));
    state().streams.erase(stream);
    delete stream;
  });
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  return call([&] {
    if (!stream)
      return enqueue(stream, [] {});
    invalidateIf([&](const ihipStream_t& other) { return &other == stream; });
    requireSafeMode();
    finish(known(stream));
  });
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  return call([&] { std::swap(*mode, threadMode); });
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) {
  return call([&] { *status = stream ? known(stream).status : hipStreamCaptureStatusNone; });
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
  return call([&] {
    require(known(stream).status == hipStreamCaptureStatusNone, "the stream is being captured already");
    stream->status = hipStreamCaptureStatusActive;
    stream->mode = mode;
    stream->capturer = std::this_thread::get_id();
  });
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) {
  return call([&] {
    const hipStreamCaptureStatus status = std::exchange(known(stream).status, hipStreamCaptureStatusNone);
    std::vector<Work> nodes = std::exchange(stream->captured, {});
    require(status == hipStreamCaptureStatusActive, "the capture is invalid",
            hipErrorStreamCaptureInvalidated);
    *graph = new ihipGraph{std::move(nodes)};
  });
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* executable, hipGraph_t graph, unsigned long long) {
  return call([&] { *executable = new hipGraphExec{*graph}; });
}

hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) {
  return call([&] {
    for (const Work& work : executable->nodes)
      enqueue(stream, work);
  });
}

hipError_t hipGraphDestroy(hipGraph_t graph) {
  return call([&] { delete graph; });
}

hipError_t hipGraphExecDestroy(hipGraphExec_t executable) {
  return call([&] { delete executable; });
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned) {
  return call([&] { *event = new ihipEvent_t; });
}

hipError_t hipEventDestroy(hipEvent_t event) {
  return call([&] { delete event; });
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return call([&] { enqueue(stream, [event] { event->seconds = state().clock.seconds(); }); });
}

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t stop) {
  return call([&] {
    require(start->seconds >= 0 && stop->seconds >= 0, "an event was not reached", hipErrorNotReady);
    *milliseconds = static_cast<float>((stop->seconds - start->seconds) * 1e3);
  });
}
