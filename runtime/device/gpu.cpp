#include "runtime/device/gpu.h"

#include "runtime/device/driver.h"
#include "support/error.h"

#include <map>
#include <mutex>

namespace samebits::inline runtime {
namespace {

/// Makes a device current for as long as it lives.
class Current {
public:
  Current(const Driver& driver, const Driver::Context& context)
      : driver(driver), context(context), previous(driver.enter(context)) {}
  ~Current() { driver.leave(context, previous); }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;

private:
  const Driver& driver;
  const Driver::Context& context;
  int previous;
};

/// While it lives, this thread may allocate, and wait for a stream of its own, during a stream capture by any
/// thread. Even so, a wait for the device, or a copy or fill on the default stream, would invalidate that.
class BesideCaptures {
public:
  explicit BesideCaptures(const Driver& driver) : driver(driver) {
    driver.check(driver.api.exchangeCaptureMode(&mode), "relax the capture mode");
  }
  ~BesideCaptures() { driver.api.exchangeCaptureMode(&mode); }
  BesideCaptures(const BesideCaptures&) = delete;
  BesideCaptures& operator=(const BesideCaptures&) = delete;

private:
  const Driver& driver;
  int mode = CaptureModeRelaxed;
};

/// Gives a handle of the driver's an owner.
std::shared_ptr<void> own(const Driver& driver, const Driver::Context& context, void* handle,
                          int (*release)(void*)) {
  return {handle, [&driver, context, release](void* owned) {
            try {
              const Current current(driver, context);
              release(owned);
            } catch (const Error&) { // NOLINT(bugprone-empty-catch): the driver has shut down, and freed it.
            }
          }};
}

class GpuKernels final : public LoadedKernels {
public:
  GpuKernels(const Driver& driver, const Driver::Context& context, std::span<const Kernel> kernels,
             std::vector<std::shared_ptr<void>> loaded)
      : driver(driver), context(context), kernels(kernels.begin(), kernels.end()),
        modules(std::move(loaded)) {
    for (const Kernel& kernel : kernels) {
      void*& function = functions.emplace_back();
      driver.check(driver.api.getFunction(&function, modules[kernel.module].get(), kernel.symbol.c_str()),
                   "find " + kernel.symbol);
      driver.prepare(function, kernel);
    }
  }

  void launch(const KernelLaunch& launch) const override {
    std::array<void*, maxKernelArguments> arguments;
    for (size_t i = 0; i < launch.arguments.size(); ++i)
      arguments[i] = const_cast<int64_t*>(&launch.arguments[i]);
    const Kernel& kernel = kernels[launch.kernel];
    const Current current(driver, context);
    std::array<EncodedMap, maxTensorMaps> maps{};
    for (size_t i = 0; i < launch.maps.size(); ++i) {
      arguments[launch.maps[i].index] = &maps[i];
      if (launch.maps[i].map.rows > 0)
        driver.encode(launch.maps[i].map, maps[i]);
    }
    driver.check(driver.launch(functions[launch.kernel], kernel, launch, arguments.data()),
                 "launch a kernel");
  }

private:
  const Driver& driver;
  Driver::Context context;
  std::vector<Kernel> kernels;
  std::vector<std::shared_ptr<void>> modules;
  std::vector<void*> functions;
};

class DriverGpu final : public Gpu {
public:
  DriverGpu(const Driver& driver, int index)
      : driver(driver), description(driver.describe(index)), context(driver.contextOf(index)) {}

  const DeviceInfo& info() const override { return description; }

  std::unique_ptr<LoadedKernels> load(std::span<const Kernel> kernels,
                                      std::span<const std::string> objects) override {
    const Current current(driver, context);
    const BesideCaptures relaxed(driver);
    std::vector<std::shared_ptr<void>> loaded;
    for (const std::string& object : objects)
      loaded.push_back(moduleOf(object));
    return std::make_unique<GpuKernels>(driver, context, kernels, std::move(loaded));
  }

  ErrorWord errorWord() override {
    const std::scoped_lock lock(mutex);
    if (word.device)
      return word;
    const Current current(driver, context);
    const BesideCaptures relaxed(driver);
    if (!word.host) {
      void* host = nullptr;
      driver.check(driver.api.allocateOnHost(&host, sizeof *word.host, driver.hostMemoryFlags),
                   "allocate the error word");
      word.host = new (host) uint32_t{0};
    }
    void* device = nullptr;
    driver.check(driver.api.mapToDevice(&device, word.host, 0), "map the error word");
    word.device = device;
    return word;
  }

  const void* zeroPage() override {
    const std::scoped_lock lock(mutex);
    if (!zeros) {
      const Current current(driver, context);
      const BesideCaptures relaxed(driver);
      const std::shared_ptr<void> stream = createStream();
      zeros = allocateFilled("a page of zeros", zeroPageBytes, 0, stream.get());
    }
    return zeros.get();
  }

  void wait(void* stream) override {
    const Current current(driver, context);
    const BesideCaptures relaxed(driver);
    int status = CaptureStatusNone;
    driver.check(driver.api.isCapturing(stream, &status), "wait for the stream");
    if (status != CaptureStatusNone)
      fail(ErrorKind::BadInput, "the stream is being captured, so there is nothing to wait for yet");
    driver.check(driver.api.waitForStream(stream), "finish the kernels");
  }

  std::shared_ptr<void> createStream() override {
    const Current current(driver, context);
    void* stream = nullptr;
    driver.check(driver.api.createStream(&stream, StreamNonBlocking), "create a stream");
    return own(driver, context, stream, driver.api.destroyStream);
  }

  DeviceBuffer allocate(std::string_view name, size_t bytes, uint8_t poison) override {
    const Current current(driver, context);
    return allocateFilled(name, std::max<size_t>(bytes, 1), poison, nullptr);
  }

  void upload(void* device, const void* host, size_t bytes) override {
    const Current current(driver, context);
    if (bytes > 0)
      driver.check(driver.api.upload(device, host, bytes), "copy to the device");
    finish();
  }

  void download(void* host, const void* device, size_t bytes) override {
    const Current current(driver, context);
    finish();
    if (bytes > 0)
      driver.check(driver.api.download(host, device, bytes), "copy from the device");
  }

  double time(const std::function<void()>& work) override {
    const Current current(driver, context);
    const std::shared_ptr<void> start = createEvent();
    const std::shared_ptr<void> stop = createEvent();
    driver.check(driver.api.recordEvent(start.get(), nullptr), "record an event");
    work();
    driver.check(driver.api.recordEvent(stop.get(), nullptr), "record an event");
    finish();
    float milliseconds = 0;
    driver.check(driver.api.timeBetween(&milliseconds, start.get(), stop.get()), "read the timer");
    return milliseconds * 1e-3;
  }

private:
  std::shared_ptr<void> moduleOf(const std::string& object) {
    const std::scoped_lock lock(mutex);
    auto& [image, module] = *modules.try_emplace(object).first;
    if (!module) {
      void* handle = nullptr;
      driver.check(driver.api.loadModule(&handle, image.data()), "load the kernels");
      module = own(driver, context, handle, driver.api.unloadModule);
    }
    return module;
  }

  DeviceBuffer allocateFilled(std::string_view name, size_t bytes, uint8_t value, void* stream) const {
    void* address = nullptr;
    driver.check(driver.api.allocate(&address, bytes), fmt::format("allocate {} bytes for {}", bytes, name));
    const std::shared_ptr<void> owner = own(driver, context, address, driver.api.free);
    driver.check(driver.api.fill(address, value, bytes, stream), "fill memory");
    driver.check(driver.api.waitForStream(stream), "fill memory");
    return std::static_pointer_cast<std::byte>(owner);
  }

  /// Waits for the whole device, after which the code that no program holds can go.
  void finish() {
    const std::scoped_lock lock(mutex);
    std::vector<decltype(modules)::iterator> unused;
    for (auto entry = modules.begin(); entry != modules.end(); ++entry)
      if (entry->second.use_count() <= 1)
        unused.push_back(entry);
    driver.check(driver.api.synchronize(), "finish the kernels");
    for (const auto entry : unused)
      modules.erase(entry);
  }

  std::shared_ptr<void> createEvent() const {
    void* event = nullptr;
    driver.check(driver.api.createEvent(&event, 0), "create an event");
    return own(driver, context, event, driver.api.destroyEvent);
  }

  const Driver& driver;
  DeviceInfo description;
  Driver::Context context;
  std::mutex mutex;
  /// By code object. Freeing a program leaves its code here: a launch in flight or a captured graph may need
  /// it, and waiting for the device would invalidate any capture.
  std::map<std::string, std::shared_ptr<void>> modules;
  ErrorWord word;
  DeviceBuffer zeros;
};

const Driver& driverOf(Vendor vendor) {
  return vendor == Vendor::Amd ? hipDriver() : cudaDriver();
}

} // namespace

int countGpus(Vendor vendor) {
  return driverOf(vendor).deviceCount;
}

std::shared_ptr<Gpu> openGpu(Vendor vendor, int index) {
  const Driver& driver = driverOf(vendor);
  if (index < 0 || index >= driver.deviceCount)
    fail(ErrorKind::Unavailable, "there is no GPU {}: {} reports {}", index, driver.library,
         driver.deviceCount);
  static std::mutex mutex;
  // Never destroyed, like the drivers.
  static auto& opened = *new std::map<std::pair<Vendor, int>, std::shared_ptr<Gpu>>;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Gpu>& gpu = opened[{vendor, index}];
  if (!gpu)
    gpu = std::make_shared<DriverGpu>(driver, index);
  return gpu;
}

} // namespace samebits::inline runtime
