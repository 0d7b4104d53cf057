#pragma once

#include "runtime/device/device.h"

namespace samebits::inline runtime {

enum class Vendor : uint8_t { Amd, Nvidia };

class Gpu : public Device {
public:
  /// The seconds that the GPU spends on what `work` launches on the default stream.
  virtual double time(const std::function<void()>& work) = 0;
  /// A stream that does not wait for the default one.
  virtual std::shared_ptr<void> createStream() = 0;
};

/// These load the vendor's runtime when first called. A missing runtime or device is Error(Unavailable).
int countGpus(Vendor vendor);
/// A GPU stays open until the process ends.
std::shared_ptr<Gpu> openGpu(Vendor vendor, int index);

} // namespace samebits::inline runtime
