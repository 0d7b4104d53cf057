#include "runtime/device/gpu.h"

#include "runtime/device/driver.h"
#include "support/error.h"

namespace samebits {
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
             std::span<const std::string> objects)
      : driver(driver), context(context), kernels(kernels.begin(), kernels.end()) {
    const Current current(driver, context);
    for (const std::string& object : objects) {
      void* module = nullptr;
      driver.check(driver.api.loadModule(&module, object.data()), "load the kernels");
      modules.push_back(own(driver, context, module, driver.api.unloadModule));
    }
    for (const Kernel& kernel : kernels) {
      void*& function = functions.emplace_back();
      driver.check(driver.api.getFunction(&function, modules[kernel.module].get(), kernel.symbol.c_str()),
                   "find " + kernel.symbol);
      driver.prepare(function, kernel);
    }
  }

  /// Launches may still be in flight, and their code must stay until they end.
  ~GpuKernels() override {
    try {
      const Current current(driver, context);
      driver.api.synchronize();
    } catch (const Error&) { // NOLINT(bugprone-empty-catch): the driver has shut down, so nothing runs.
    }
  }

  void launch(const KernelLaunch& launch) const override {
    std::array<void*, maxKernelArguments> arguments;
    for (size_t i = 0; i < launch.arguments.size(); ++i)
      arguments[i] = const_cast<int64_t*>(&launch.arguments[i]);
    const Kernel& kernel = kernels[launch.kernel];
    const Current current(driver, context);
    driver.check(driver.api.launch(functions[launch.kernel], launch.grid[0], launch.grid[1], launch.grid[2],
                                   kernel.threads, 1, 1, kernel.dynamicSharedBytes, launch.stream,
                                   arguments.data(), nullptr),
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
    return std::make_unique<GpuKernels>(driver, context, kernels, objects);
  }

  DeviceBuffer allocate(std::string_view name, size_t bytes, uint8_t poison) override {
    const Current current(driver, context);
    bytes = std::max<size_t>(bytes, 1);
    void* address = nullptr;
    driver.check(driver.api.allocate(&address, bytes), fmt::format("allocate {} bytes for {}", bytes, name));
    const std::shared_ptr<void> owner = own(driver, context, address, driver.api.free);
    driver.check(driver.api.fill(address, poison, bytes), "fill memory");
    return std::static_pointer_cast<std::byte>(owner);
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
  void finish() const { driver.check(driver.api.synchronize(), "finish the kernels"); }

  std::shared_ptr<void> createEvent() const {
    void* event = nullptr;
    driver.check(driver.api.createEvent(&event, 0), "create an event");
    return own(driver, context, event, driver.api.destroyEvent);
  }

  const Driver& driver;
  DeviceInfo description;
  Driver::Context context;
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
  return std::make_shared<DriverGpu>(driver, index);
}

} // namespace samebits
