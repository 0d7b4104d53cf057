#pragma once

#include "runtime/program.h"

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

namespace samebits::inline runtime {

/// Kernel arguments may take 4 KiB on every target.
inline constexpr size_t maxKernelArguments = 512;

inline constexpr size_t maxTensorMaps = 8;

struct MapArgument {
  size_t index = 0; ///< Of the argument whose place it takes.
  MappedMatrix map;
};

struct KernelLaunch {
  int kernel = 0;                 ///< An index into Program::kernels.
  std::array<uint32_t, 3> grid{}; ///< In workgroups, and not empty.
  std::span<const int64_t> arguments;
  void* stream = nullptr;
  std::span<const MapArgument> maps;
};

/// A program's code on one device, which must outlive it. Launches in flight, and graphs that captured them,
/// may outlive it too.
class LoadedKernels {
public:
  virtual ~LoadedKernels() = default;
  /// Thread-safe. On a GPU it neither allocates nor waits.
  virtual void launch(const KernelLaunch& launch) const = 0;
};

struct DeviceInfo {
  std::string name;
  std::string target;
  int computeUnits = 0;
  std::string runtime; ///< The path and version of a GPU's library.
};

/// A word of host memory, at first 0, that kernels can write and the host can read without waiting for them.
struct ErrorWord {
  uint32_t* host = nullptr;
  void* device = nullptr; ///< The address that kernels use.

  /// Reads and clears it, so that one thread alone sees each value.
  uint32_t take() const {
    const std::atomic_ref word(*host);
    return word.load() == 0 ? 0 : word.exchange(0);
  }
};

inline constexpr size_t zeroPageBytes = 4096;

/// Frees itself. Its device must outlive it.
using DeviceBuffer = std::shared_ptr<std::byte>;

/// Something that runs kernels: a GPU or the emulator. Only allocate, upload and download can invalidate a
/// stream capture.
class Device {
public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  /// `objects` holds a code object for each Kernel::module.
  virtual std::unique_ptr<LoadedKernels> load(std::span<const Kernel> kernels,
                                              std::span<const std::string> objects) = 0;
  /// A GPU has one of each for the whole process. The first call may allocate.
  virtual ErrorWord errorWord() = 0;
  virtual const void* zeroPage() = 0;
  /// Returns when all that was launched on the stream has run.
  virtual void wait(void* stream) = 0;

  /// Aligned to 256 bytes, with every byte set to `poison`. In the emulator, a kernel that reads a byte
  /// before anything has written it faults.
  virtual DeviceBuffer allocate(std::string_view name, size_t bytes, uint8_t poison) = 0;
  /// Lets kernels reach the caller's own memory for as long as the result lives. A GPU needs no telling.
  virtual DeviceBuffer share(std::string_view name, std::span<std::byte> memory) { return nullptr; }
  /// Both wait for earlier launches on the default stream, and for the copy.
  virtual void upload(void* device, const void* host, size_t bytes) = 0;
  virtual void download(void* host, const void* device, size_t bytes) = 0;
};

} // namespace samebits::inline runtime
