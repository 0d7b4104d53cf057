#pragma once

#include "runtime/device/device.h"
#include "runtime/device/driver_api.h"

namespace samebits::inline runtime {

/// A vendor's runtime, loaded and initialised: the common functions, and what the vendors do differently.
class Driver {
public:
  virtual ~Driver() = default;

  /// What `enter` needs to make a device current.
  struct Context {
    int index = 0;
    void* handle = nullptr;
  };

  virtual DeviceInfo describe(int index) const = 0;
  virtual Context contextOf(int index) const = 0;
  /// Makes the device current on this thread. `leave` takes the result, and restores the host's choice.
  virtual int enter(const Context& context) const = 0;
  virtual void leave(const Context& context, int previous) const = 0;
  /// Returns the vendor's code.
  virtual int launch(void* function, const Kernel& kernel, const KernelLaunch& request,
                     void** arguments) const = 0;
  virtual void prepare(void* function, const Kernel& kernel) const {}
  virtual void encode(const MappedMatrix& map, EncodedMap& encoded) const {}

  /// Throws unless `code` is 0. `action` completes "could not ...".
  void check(int code, std::string_view action) const;

  DriverApi api;
  std::string library;
  int version = 0; ///< As the vendor encodes it.
  int deviceCount = 0;
  unsigned hostMemoryFlags = HostPortableAndMapped;

protected:
  void initialise();
};

/// Each is loaded once. A missing library, or one that finds no device, is Error(Unavailable).
const Driver& hipDriver();
const Driver& cudaDriver();

} // namespace samebits::inline runtime
