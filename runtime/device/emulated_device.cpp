#include "runtime/device/emulated_device.h"

#include "support/error.h"

#include <cstring>

namespace samebits::inline runtime {
namespace {

alignas(256) constexpr std::array<std::byte, zeroPageBytes> zeros{};

} // namespace

class EmulatedDevice::Kernels final : public LoadedKernels {
public:
  Kernels(EmulatedDevice& device, std::span<const Kernel> kernels, std::span<const std::string> objects)
      : device(device), kernels(kernels.begin(), kernels.end()) {
    for (const std::string& object : objects) {
      DecodedObjects own;
      DecodedObjects& decoded = device.settings.decoded ? *device.settings.decoded : own;
      if (!decoded.contains(object))
        decoded.emplace(object, emulator::CodeObject::load(object));
      const std::string& target = modules.emplace_back(decoded.at(object)).target();
      if (target != device.info().target)
        fail(ErrorKind::BadInput, "a code object for {} cannot run on {}", target, device.info().target);
    }
  }

  void launch(const KernelLaunch& request) const override {
    const Kernel& kernel = kernels[request.kernel];
    const EmulatorSettings& settings = device.settings;
    const emulator::Launch launch{.kernel = kernel.symbol,
                                  .grid = request.grid,
                                  .block = {static_cast<uint32_t>(kernel.threads), 1, 1},
                                  .dynamicLdsBytes = static_cast<uint32_t>(kernel.dynamicSharedBytes),
                                  .arguments = std::as_bytes(request.arguments)};
    emulator::Options options = settings.options;
    options.progress = [&](uint64_t done, uint64_t total) {
      if (settings.progress)
        settings.progress(kernel.symbol, static_cast<double>(done) / static_cast<double>(total));
    };
    if (settings.execute)
      settings.execute(modules[kernel.module], launch, device.buffers, options);
    else
      emulator::run(modules[kernel.module], launch, device.buffers, options);
  }

private:
  EmulatedDevice& device;
  std::vector<Kernel> kernels;
  std::vector<emulator::CodeObject> modules;
};

EmulatedDevice::EmulatedDevice(std::string_view target, EmulatorSettings settings)
    : settings(std::move(settings)) {
  const uint32_t units = this->settings.options.computeUnits;
  description = {.name = "emulator",
                 .target = std::string(target),
                 .computeUnits = static_cast<int>(units ? units : emulator::computeUnitsOf(target))};
  buffers.map("the error word", &errorCode, sizeof errorCode);
  buffers.map("the page of zeros", zeros.data(), zeros.size(), emulator::Memory::Access::ReadOnly);
}

const void* EmulatedDevice::zeroPage() {
  return zeros.data();
}

std::unique_ptr<LoadedKernels> EmulatedDevice::load(std::span<const Kernel> kernels,
                                                    std::span<const std::string> objects) {
  return std::make_unique<Kernels>(*this, kernels, objects);
}

DeviceBuffer EmulatedDevice::own(void* address) {
  return {static_cast<std::byte*>(address), [this](std::byte* owned) { buffers.release(owned); }};
}

DeviceBuffer EmulatedDevice::allocate(std::string_view name, size_t bytes, uint8_t poison) {
  DeviceBuffer buffer = own(buffers.allocate(std::string(name), bytes));
  std::memset(buffer.get(), poison, bytes);
  return buffer;
}

DeviceBuffer EmulatedDevice::share(std::string_view name, std::span<std::byte> memory) {
  if (memory.empty())
    return nullptr;
  buffers.map(std::string(name), memory.data(), memory.size());
  return own(memory.data());
}

void EmulatedDevice::upload(void* device, const void* host, size_t bytes) {
  if (bytes == 0)
    return;
  std::memcpy(device, host, bytes);
  buffers.markWritten(device, bytes);
}

void EmulatedDevice::download(void* host, const void* device, size_t bytes) {
  if (bytes > 0)
    std::memcpy(host, device, bytes);
}

} // namespace samebits::inline runtime
