// A libamdhip64 for tests, written against the real header. It has two gfx950 devices with different CU
// counts, checks each call, and runs launches in the emulator. A misuse, or a leak, is reported on stderr.

#include "tests/runtime/stand_in_hip.h"

#include "emulator/emulator.h"
#include "support/error.h"
#include "support/stopwatch.h"

#pragma GCC visibility push(default)
#include <hip/hip_runtime_api.h>
#pragma GCC visibility pop

#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>

namespace emulator = samebits::emulator;

// NOLINTBEGIN(readability-identifier-naming): the header names these.
struct ihipModuleSymbol_t {
  const ihipModule_t* module;
  const emulator::KernelInfo* kernel;
};

struct ihipModule_t {
  emulator::CodeObject code;
  int device;
  std::deque<ihipModuleSymbol_t> functions;
};

struct ihipEvent_t {
  double seconds = -1;
};
// NOLINTEND(readability-identifier-naming)

namespace {

constexpr std::array<uint32_t, 2> computeUnits{256, 32};

struct State {
  std::mutex mutex;
  std::array<emulator::Memory, computeUnits.size()> memories;
  std::map<std::string, long> calls;
  void* lastStream = nullptr;
  samebits::Stopwatch clock;

  ~State() {
    if (calls["hipMalloc"] != calls["hipFree"] || calls["hipModuleLoadData"] != calls["hipModuleUnload"])
      std::fputs("stand-in HIP: memory or a module was leaked\n", stderr);
  }
} state;

thread_local int currentDevice = 0;
std::atomic<bool> skipWork = false;

emulator::Memory& memory() {
  return state.memories[currentDevice];
}

void require(bool holds, const char* rule) {
  if (!holds)
    throw std::invalid_argument(rule);
}

template <typename Body> hipError_t call(const Body& body, const char* function = __builtin_FUNCTION()) {
  const std::scoped_lock lock(state.mutex);
  ++state.calls[function];
  try {
    body();
    return hipSuccess;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "stand-in HIP: %s: %s\n", function, error.what());
    return hipErrorInvalidValue;
  }
}

void requireDevice(int index) {
  require(index >= 0 && index < std::ssize(computeUnits), "no such device");
}

void requireOnDevice(const void* address, size_t bytes) {
  require(bytes > 0 && memory().contains(address, bytes), "the range is not in the current device's memory");
}

std::vector<std::byte> packArguments(const emulator::KernelInfo& kernel, void** values) {
  std::vector<std::byte> packed;
  for (const emulator::KernelArgument& argument : kernel.arguments) {
    if (argument.hidden())
      continue;
    packed.resize(argument.offset + argument.bytes);
    std::memcpy(&packed[argument.offset], *values++, argument.bytes);
  }
  return packed;
}

} // namespace

long standInCalls(const char* function) {
  const std::scoped_lock lock(state.mutex);
  return state.calls[function];
}

void* standInLastStream() {
  const std::scoped_lock lock(state.mutex);
  return state.lastStream;
}

void standInSkipWork() {
  skipWork = true;
}

hipError_t hipInit(unsigned flags) {
  return call([&] { require(flags == 0, "the flags must be 0"); });
}

hipError_t hipDrvGetErrorName(hipError_t code, const char** name) {
  *name = code == hipSuccess ? "hipSuccess" : "hipErrorInvalidValue";
  return hipSuccess;
}

hipError_t hipGetDeviceCount(int* count) {
  return call([&] { *count = computeUnits.size(); });
}

hipError_t hipGetDevice(int* index) {
  *index = currentDevice;
  return hipSuccess;
}

hipError_t hipSetDevice(int index) {
  return call([&] {
    requireDevice(index);
    currentDevice = index;
  });
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int index) {
  return call([&] {
    requireDevice(index);
    *properties = {.name = "stand-in GPU",
                   .multiProcessorCount = static_cast<int>(computeUnits[index]),
                   .gcnArchName = "gfx950:sramecc+:xnack-"};
  });
}

hipError_t hipDeviceSynchronize() {
  return call([] {});
}

hipError_t hipMalloc(void** address, size_t bytes) {
  return call([&] { *address = memory().allocate("device memory", bytes); });
}

hipError_t hipFree(void* address) {
  return call([&] {
    requireOnDevice(address, 1);
    memory().release(address);
  });
}

hipError_t hipMemsetD8(hipDeviceptr_t address, unsigned char value, size_t bytes) {
  return call([&] {
    requireOnDevice(address, bytes);
    std::memset(address, value, bytes);
    memory().markWritten(address, bytes);
  });
}

using HostSource = std::conditional_t<(HIP_VERSION_MAJOR >= 7), const void*, void*>;

hipError_t hipMemcpyHtoD(hipDeviceptr_t device, HostSource host, size_t bytes) {
  return call([&] {
    requireOnDevice(device, bytes);
    std::memcpy(device, host, bytes);
    memory().markWritten(device, bytes);
  });
}

hipError_t hipMemcpyDtoH(void* host, hipDeviceptr_t device, size_t bytes) {
  return call([&] {
    requireOnDevice(device, bytes);
    std::memcpy(host, device, bytes);
  });
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  return call([&] {
    *module = nullptr;
    if (skipWork)
      return;
    auto code =
        emulator::CodeObject::load({static_cast<const char*>(image), emulator::CodeObject::imageSize(image)});
    require(code.target() == "gfx950", "the code object is for another target");
    *module = new ihipModule_t{std::move(code), currentDevice};
  });
}

hipError_t hipModuleUnload(hipModule_t module) {
  return call([&] { delete module; });
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  return call([&] {
    *function = skipWork ? nullptr : &module->functions.emplace_back(module, &module->code.kernel(name));
  });
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned gridX, unsigned gridY, unsigned gridZ,
                                 unsigned blockX, unsigned blockY, unsigned blockZ, unsigned sharedBytes,
                                 hipStream_t stream, void** arguments, void** extra) {
  if (skipWork)
    return hipSuccess;
  return call([&] {
    require(function->module->device == currentDevice, "the module belongs to another device");
    require(arguments && !extra, "the arguments must come as kernelParams");
    require(gridX > 0 && gridY > 0 && gridZ > 0, "the grid is empty");
    state.lastStream = stream;
    const std::vector<std::byte> packed = packArguments(*function->kernel, arguments);
    emulator::run(
        function->module->code,
        {function->kernel->name, {gridX, gridY, gridZ}, {blockX, blockY, blockZ}, sharedBytes, packed},
        memory(),
        {.scheduleSeed = static_cast<uint64_t>(state.calls["hipModuleLaunchKernel"]),
         .computeUnits = computeUnits[currentDevice]});
  });
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned) {
  return call([&] { *event = new ihipEvent_t; });
}

hipError_t hipEventDestroy(hipEvent_t event) {
  return call([&] { delete event; });
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t) {
  return call([&] { event->seconds = state.clock.seconds(); });
}

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t stop) {
  return call([&] {
    require(start->seconds >= 0 && stop->seconds >= 0, "an event was not recorded");
    *milliseconds = static_cast<float>((stop->seconds - start->seconds) * 1e3);
  });
}
