#pragma once

#include "emulator/emulator.h"
#include "runtime/device/device.h"

#include <map>

namespace samebits::inline runtime {

/// By their bytes.
using DecodedObjects = std::map<std::string, emulator::CodeObject>;

struct EmulatorSettings {
  /// Its `progress` is replaced by the one below.
  emulator::Options options;
  std::function<void(std::string_view kernel, double fraction)> progress;
  /// Runs each launch in place of emulator::run, which it may call: for counting, or for the timing model.
  std::function<void(const emulator::CodeObject&, const emulator::Launch&, emulator::Memory&,
                     const emulator::Options&)>
      execute;
  /// If set, devices that load one after another decode each code object once.
  std::shared_ptr<DecodedObjects> decoded;
};

/// The emulator as a device. A launch has ended when it returns, and ignores its stream.
class EmulatedDevice final : public Device {
public:
  explicit EmulatedDevice(std::string_view target, EmulatorSettings settings = {});

  const DeviceInfo& info() const override { return description; }
  std::unique_ptr<LoadedKernels> load(std::span<const Kernel> kernels,
                                      std::span<const std::string> objects) override;
  ErrorWord errorWord() override { return {&errorCode, &errorCode}; }
  const void* zeroPage() override;
  void wait(void*) override {}
  DeviceBuffer allocate(std::string_view name, size_t bytes, uint8_t poison) override;
  void upload(void* device, const void* host, size_t bytes) override;
  void download(void* host, const void* device, size_t bytes) override;
  DeviceBuffer share(std::string_view name, std::span<std::byte> memory) override;

  /// For callers that allocate for themselves, such as a huge buffer that is used sparsely.
  emulator::Memory& memory() { return buffers; }

private:
  class Kernels;

  DeviceBuffer own(void* address);

  DeviceInfo description;
  EmulatorSettings settings;
  emulator::Memory buffers;
  uint32_t errorCode = 0;
};

} // namespace samebits::inline runtime
