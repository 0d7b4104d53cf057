#include "runtime/device/driver.h"

#include "support/error.h"
#include "support/system.h"

#include <bit>

namespace samebits::inline runtime {
namespace {

std::string errorName(const DriverApi& api, int code) {
  const char* name = nullptr;
  return api.getErrorName(code, &name) == 0 && name ? name : fmt::format("error {}", code);
}

template <size_t Size> std::string textOf(const std::array<char, Size>& field, char end = '\0') {
  const std::string_view text(field.data(), Size);
  return std::string(text.substr(0, std::min(text.find('\0'), text.find(end))));
}

/// A second HIP runtime would know neither the host's memory nor its streams, so one that is loaded is the
/// only choice.
std::vector<std::string> hipCandidates() {
  if (const auto loaded = loadedLibrary("libamdhip64"))
    return {*loaded};
  std::vector<std::string> candidates;
  for (const auto& folder : rocmLibraryFolders())
    if (const auto path = findLibrary(folder, "libamdhip64"))
      candidates.push_back(*path);
  // By name too, for the folders that only ldconfig knows.
  candidates.insert(candidates.end(), {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"});
  return candidates;
}

#define RESOLVE_HIP(member, hip, cuda, parameters) shared.resolve(api.member, #hip);
#define RESOLVE_CUDA(member, hip, cuda, parameters) shared.resolve(api.member, #cuda);
#define RESOLVE_OWN(member, symbol, parameters) shared.resolve(own.member, #symbol);

class HipDriver final : public Driver {
public:
  HipDriver() {
    const SharedLibrary shared("the HIP runtime", hipCandidates());
    library = shared.path();
    SAMEBITS_DRIVER_FUNCTIONS(RESOLVE_HIP)
    SAMEBITS_HIP_FUNCTIONS(RESOLVE_OWN)
    hostMemoryFlags |= hipCoherentHostMemory;
    initialise();
  }

  DeviceInfo describe(int index) const override {
    HipProperties properties{};
    check(own.getProperties(&properties, index), "describe the device");
    return {.name = textOf(properties.name),
            .target = textOf(properties.architecture, ':'),
            .computeUnits = properties.computeUnits,
            .runtime = fmt::format("HIP {}.{}, {}", version / 10'000'000, version / 100'000 % 100, library)};
  }

  Context contextOf(int index) const override { return {.index = index}; }

  int enter(const Context& context) const override {
    int previous = 0;
    check(own.getDevice(&previous), "find the current device");
    if (previous != context.index)
      check(own.setDevice(context.index), "select the device");
    return previous;
  }

  void leave(const Context& context, int previous) const override {
    if (previous != context.index)
      own.setDevice(previous);
  }

  int launch(void* function, const Kernel& kernel, const KernelLaunch& request,
             void** arguments) const override {
    return own.launch(function, request.grid[0], request.grid[1], request.grid[2], kernel.threads, 1, 1,
                      kernel.dynamicSharedBytes, request.stream, arguments, nullptr);
  }

private:
  HipApi own;
};

class CudaDriver final : public Driver {
public:
  CudaDriver() {
    const SharedLibrary shared("the CUDA driver", std::vector<std::string>{"libcuda.so.1"});
    library = shared.path();
    SAMEBITS_DRIVER_FUNCTIONS(RESOLVE_CUDA)
    SAMEBITS_CUDA_FUNCTIONS(RESOLVE_OWN)
    initialise();
  }

  DeviceInfo describe(int index) const override {
    const int device = deviceAt(index);
    const auto attribute = [&](CudaAttribute which) {
      int value = 0;
      check(own.getAttribute(&value, which, device), "describe the device");
      return value;
    };
    std::array<char, 256> name{};
    check(own.getName(name.data(), name.size(), device), "describe the device");
    return {.name = textOf(name),
            .target = fmt::format("sm_{}{}", attribute(CudaCapabilityMajor), attribute(CudaCapabilityMinor)),
            .computeUnits = attribute(CudaMultiprocessorCount),
            .runtime = fmt::format("CUDA {}.{}, {}", version / 1000, version / 10 % 100, library)};
  }

  /// The primary context is the one that the CUDA runtime uses, so the host's pointers and streams work.
  Context contextOf(int index) const override {
    Context context{.index = index};
    check(own.retainContext(&context.handle, deviceAt(index)), "open the device");
    return context;
  }

  int enter(const Context& context) const override {
    check(own.pushContext(context.handle), "select the device");
    return 0;
  }

  void leave(const Context&, int) const override {
    void* popped = nullptr;
    own.popContext(&popped);
  }

  int launch(void* function, const Kernel& kernel, const KernelLaunch& request,
             void** arguments) const override {
    constexpr int firstToCaptureEarlyStarts = 12030;
    CudaLaunchAttribute early{cudaProgrammaticStreamSerialization, {1}};
    const CudaLaunch launch{.grid = request.grid,
                            .block = {static_cast<unsigned>(kernel.threads), 1, 1},
                            .sharedBytes = static_cast<unsigned>(kernel.dynamicSharedBytes),
                            .stream = request.stream,
                            .attributes = &early,
                            .attributeCount =
                                kernel.startsEarly && version >= firstToCaptureEarlyStarts ? 1U : 0U};
    return own.launch(&launch, function, arguments, nullptr);
  }

  /// More than 48 KiB of shared memory must be asked for.
  void prepare(void* function, const Kernel& kernel) const override {
    check(own.setFunctionAttribute(function, CudaMaxDynamicSharedBytes, kernel.dynamicSharedBytes),
          "reserve shared memory");
  }

  void encode(const MappedMatrix& map, EncodedMap& encoded) const override {
    const std::array extents{static_cast<size_t>(map.columns), static_cast<size_t>(map.rows)};
    const auto pitch = static_cast<size_t>(map.pitch);
    const std::array box{64U, static_cast<unsigned>(map.boxRows)};
    const std::array steps{1U, 1U};
    check(own.encodeTensorMap(&encoded, CudaMapOfUint16, 2, std::bit_cast<void*>(map.address), extents.data(),
                              &pitch, box.data(), steps.data(), CudaMapNotInterleaved, CudaMapSwizzledOver128,
                              CudaMapPromotedTo128, CudaMapFilledWithZeros),
          "describe a tensor");
  }

private:
  int deviceAt(int index) const {
    int device = 0;
    check(own.getDevice(&device, index), "find the device");
    return device;
  }

  CudaApi own;
};

} // namespace

void Driver::check(int code, std::string_view action) const {
  if (code != 0)
    fail(ErrorKind::Unavailable, "{} could not {}: {}", library, action, errorName(api, code));
}

void Driver::initialise() {
  // Without a device either call may fail, depending on the version.
  const int initCode = api.init(0);
  const int countCode = api.getDeviceCount(&deviceCount);
  if (initCode != 0 || countCode != 0 || deviceCount == 0)
    fail(ErrorKind::Unavailable, "{} reports no device ({})", library,
         errorName(api, initCode != 0 ? initCode : countCode));
  check(api.getVersion(&version), "tell its version");
}

// Never destroyed: a host may free its programs from its own static destructors.
const Driver& hipDriver() {
  static const Driver* const driver = new HipDriver;
  return *driver;
}

const Driver& cudaDriver() {
  static const Driver* const driver = new CudaDriver;
  return *driver;
}

} // namespace samebits::inline runtime
