// Devices, their memory, and kernels.

#include "tests/runtime/stand_in/state.h"

#include <atomic>
#include <cstring>

namespace emulator = samebits::emulator;
using namespace stand_in;

// NOLINTBEGIN(readability-identifier-naming): the header names these.
struct ihipModuleSymbol_t {
  const ihipModule_t* module;
  const emulator::KernelInfo* kernel;
};

struct ihipModule_t {
  emulator::CodeObject code;
  int device;
  std::deque<ihipModuleSymbol_t> functions;
  std::shared_ptr<bool> alive = std::make_shared<bool>();
};
// NOLINTEND(readability-identifier-naming)

namespace {

std::atomic<bool> skipWork = false;

std::string_view setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value ? value : otherwise;
}

std::string_view target() {
  return setting("STAND_IN_TARGET", "gfx950");
}

uint32_t computeUnitsOf(int device) {
  return emulator::computeUnitsOf(target()) / (device == 0 ? 1 : 8);
}

emulator::Memory& memory() {
  return state().memories[currentDevice];
}

void requireDevice(int index) {
  require(index >= 0 && index < deviceCount, "no such device", hipErrorInvalidDevice);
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

/// samebits keeps a page of zeros on each device until the process ends.
[[gnu::destructor]] void reportLeaks() {
  const size_t pages =
      std::erase_if(state().allocations, [](const auto& each) { return each.second == 4096; });
  const bool leaks = pages > deviceCount || !state().allocations.empty() || !state().streams.empty();
  // Without one of these, nothing can be given back.
  const std::set<std::string_view> excuses{"hipFree", "hipStreamDestroy"};
  if (leaks && !excuses.contains(setting("STAND_IN_FAIL", "")))
    std::fputs("stand-in HIP: memory or a stream was leaked\n", stderr);
}

} // namespace

State& stand_in::state() {
  static State& shared = *new State;
  return shared;
}

hipError_t stand_in::call(const Work& body, const char* function) {
  const std::scoped_lock lock(state().mutex);
  ++state().calls[function];
  if (setting("STAND_IN_FAIL", "") == function)
    return hipErrorUnknown;
  try {
    body();
    return hipSuccess;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "stand-in HIP: %s: %s\n", function, error.what());
    const auto* refusal = dynamic_cast<const Refusal*>(&error);
    return refusal ? refusal->code : hipErrorLaunchFailure;
  }
}

long standInCalls(const char* function) {
  const std::scoped_lock lock(state().mutex);
  return state().calls[function];
}

void standInSkipWork(int on) {
  skipWork = on != 0;
}

hipError_t hipInit(unsigned flags) {
  return call([&] { require(flags == 0, "the flags must be 0"); });
}

hipError_t hipRuntimeGetVersion(int* version) {
  return call([&] { *version = HIP_VERSION; });
}

hipError_t hipDrvGetErrorName(hipError_t code, const char** name) {
  if (code != hipSuccess && code != hipErrorUnknown)
    return hipErrorInvalidValue;
  *name = code == hipSuccess ? "hipSuccess" : "hipErrorUnknown";
  return hipSuccess;
}

hipError_t hipGetDeviceCount(int* count) {
  return call([&] { *count = deviceCount; });
}

hipError_t hipGetDevice(int* index) {
  *index = currentDevice;
  return skipWork ? hipSuccess : call([] {});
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
    *properties = {.name = "stand-in GPU", .multiProcessorCount = static_cast<int>(computeUnitsOf(index))};
    (std::string(target()) + ":sramecc+:xnack-")
        .copy(properties->gcnArchName, sizeof properties->gcnArchName);
  });
}

hipError_t hipMalloc(void** address, size_t bytes) {
  return call([&] {
    requireSafeMode();
    *address = memory().allocate("device memory", bytes);
    state().allocations[*address] = bytes;
  });
}

hipError_t hipFree(void* address) {
  return call([&] {
    requireSafeMode();
    requireOnDevice(address, 1);
    finishDevice();
    memory().release(address);
    state().allocations.erase(address);
  });
}

hipError_t hipHostMalloc(void** address, size_t bytes, unsigned flags) {
  return call([&] {
    requireSafeMode();
    require(flags == (hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent),
            "host memory that kernels write must be mapped and coherent");
    *address =
        std::memset(memory().allocate("host memory", bytes, emulator::Memory::Initially::Zero), 0xff, bytes);
  });
}

hipError_t hipHostGetDevicePointer(void** device, void* host, unsigned flags) {
  return call([&] {
    require(flags == 0, "the flags must be 0");
    requireOnDevice(host, 1);
    *device = host;
  });
}

hipError_t hipMemsetD8Async(hipDeviceptr_t address, unsigned char value, size_t bytes, hipStream_t stream) {
  return call([&] {
    requireOnDevice(address, bytes);
    enqueue(stream, [=, &owner = memory()] { owner.markWritten(std::memset(address, value, bytes), bytes); });
  });
}

hipError_t hipMemsetD8(hipDeviceptr_t address, unsigned char value, size_t bytes) {
  const hipError_t status = call(requireNoCapture);
  return status == hipSuccess ? hipMemsetD8Async(address, value, bytes, nullptr) : status;
}

using HostSource = std::conditional_t<(HIP_VERSION_MAJOR >= 7), const void*, void*>;

hipError_t hipMemcpyHtoD(hipDeviceptr_t device, HostSource host, size_t bytes) {
  return call([&] {
    requireNoCapture();
    requireOnDevice(device, bytes);
    enqueue(nullptr, [&] { memory().markWritten(std::memcpy(device, host, bytes), bytes); });
  });
}

hipError_t hipMemcpyDtoH(void* host, hipDeviceptr_t device, size_t bytes) {
  return call([&] {
    requireNoCapture();
    requireOnDevice(device, bytes);
    enqueue(nullptr, [&] { std::memcpy(host, device, bytes); });
    if (!setting("STAND_IN_FLIP", "").empty())
      *static_cast<uint8_t*>(host) ^= state().calls["hipMemcpyDtoH"];
  });
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  return call([&] {
    *module = nullptr;
    if (skipWork)
      return;
    auto code =
        emulator::CodeObject::load({static_cast<const char*>(image), emulator::CodeObject::imageSize(image)});
    require(code.target() == target(), "the code object is for another target", hipErrorNoBinaryForGpu);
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
    const emulator::Options options{.scheduleSeed =
                                        static_cast<uint64_t>(state().calls["hipModuleLaunchKernel"]),
                                    .computeUnits = computeUnitsOf(currentDevice)};
    enqueue(stream, [=, alive = std::weak_ptr(function->module->alive), &owner = memory(),
                     packed = packArguments(*function->kernel, arguments)] {
      require(!alive.expired(), "a kernel's module was unloaded before it ran");
      emulator::run(
          function->module->code,
          {function->kernel->name, {gridX, gridY, gridZ}, {blockX, blockY, blockZ}, sharedBytes, packed},
          owner, options);
    });
  });
}
