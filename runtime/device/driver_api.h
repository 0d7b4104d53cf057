// Our own declarations of the HIP and CUDA driver functions that samebits calls, so that building needs
// neither's headers. The two differ only in names, but for the few in HipApi and CudaApi. The tests check
// each declaration against the real headers.
#pragma once

#include <array>
#include <cstddef>

// X(member, HIP's symbol, CUDA's symbol, parameters). Each returns 0 on success. Handles are void*.
#define SAMEBITS_DRIVER_FUNCTIONS(X)                                                                         \
  X(init, hipInit, cuInit, (unsigned flags))                                                                 \
  X(getErrorName, hipDrvGetErrorName, cuGetErrorName, (int code, const char** name))                         \
  X(getDeviceCount, hipGetDeviceCount, cuDeviceGetCount, (int* count))                                       \
  X(getVersion, hipRuntimeGetVersion, cuDriverGetVersion, (int* version))                                    \
  X(synchronize, hipDeviceSynchronize, cuCtxSynchronize, ())                                                 \
  X(allocate, hipMalloc, cuMemAlloc_v2, (void** address, size_t bytes))                                      \
  X(free, hipFree, cuMemFree_v2, (void* address))                                                            \
  X(allocateOnHost, hipHostMalloc, cuMemHostAlloc, (void** address, size_t bytes, unsigned flags))           \
  X(mapToDevice, hipHostGetDevicePointer, cuMemHostGetDevicePointer_v2,                                      \
    (void** device, void* host, unsigned flags))                                                             \
  X(fill, hipMemsetD8Async, cuMemsetD8Async,                                                                 \
    (void* address, unsigned char value, size_t bytes, void* stream))                                        \
  X(upload, hipMemcpyHtoD, cuMemcpyHtoD_v2, (void* device, const void* host, size_t bytes))                  \
  X(download, hipMemcpyDtoH, cuMemcpyDtoH_v2, (void* host, const void* device, size_t bytes))                \
  X(loadModule, hipModuleLoadData, cuModuleLoadData, (void** module, const void* image))                     \
  X(unloadModule, hipModuleUnload, cuModuleUnload, (void* module))                                           \
  X(getFunction, hipModuleGetFunction, cuModuleGetFunction,                                                  \
    (void** function, void* module, const char* name))                                                       \
  X(createStream, hipStreamCreateWithFlags, cuStreamCreate, (void** stream, unsigned flags))                 \
  X(destroyStream, hipStreamDestroy, cuStreamDestroy_v2, (void* stream))                                     \
  X(waitForStream, hipStreamSynchronize, cuStreamSynchronize, (void* stream))                                \
  X(isCapturing, hipStreamIsCapturing, cuStreamIsCapturing, (void* stream, int* status))                     \
  X(exchangeCaptureMode, hipThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode, (int* mode)) \
  X(createEvent, hipEventCreateWithFlags, cuEventCreate, (void** event, unsigned flags))                     \
  X(destroyEvent, hipEventDestroy, cuEventDestroy_v2, (void* event))                                         \
  X(recordEvent, hipEventRecord, cuEventRecord, (void* event, void* stream))                                 \
  X(timeBetween, hipEventElapsedTime, cuEventElapsedTime, (float* milliseconds, void* start, void* stop))

// X(member, symbol, parameters)
#define SAMEBITS_HIP_FUNCTIONS(X)                                                                            \
  X(getDevice, hipGetDevice, (int* index))                                                                   \
  X(launch, hipModuleLaunchKernel,                                                                           \
    (void* function, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX, unsigned blockY,       \
     unsigned blockZ, unsigned sharedBytes, void* stream, void** arguments, void** extra))                   \
  X(setDevice, hipSetDevice, (int index))                                                                    \
  X(getProperties, hipGetDevicePropertiesR0600, (samebits::HipProperties * properties, int index))

#define SAMEBITS_CUDA_FUNCTIONS(X)                                                                           \
  X(getDevice, cuDeviceGet, (int* device, int index))                                                        \
  X(getName, cuDeviceGetName, (char* name, int capacity, int device))                                        \
  X(getAttribute, cuDeviceGetAttribute, (int* value, int attribute, int device))                             \
  X(retainContext, cuDevicePrimaryCtxRetain, (void** context, int device))                                   \
  X(pushContext, cuCtxPushCurrent_v2, (void* context))                                                       \
  X(popContext, cuCtxPopCurrent_v2, (void** context))                                                        \
  X(encodeTensorMap, cuTensorMapEncodeTiled,                                                                 \
    (samebits::EncodedMap * map, int type, unsigned rank, void* address, const size_t* extents,              \
     const size_t* pitches, const unsigned* box, const unsigned* steps, int interleave, int swizzle,         \
     int promotion, int fill))                                                                               \
  X(launch, cuLaunchKernelEx,                                                                                \
    (const samebits::CudaLaunch* launch, void* function, void** arguments, void** extra))                    \
  X(setFunctionAttribute, cuFuncSetAttribute, (void* function, int attribute, int value))

namespace samebits::inline runtime {

/// hipDeviceProp_tR0600, the layout of ROCm 6 and 7.
struct alignas(8) HipProperties {
  std::array<char, 256> name;
  std::array<char, 132> unused1;
  int computeUnits;
  std::array<char, 768> unused2;
  std::array<char, 256> architecture; ///< As in "gfx942:sramecc+:xnack-".
  std::array<char, 56> unused3;
};

/// The two vendors give these the same values.
enum DriverConstant : int {
  StreamNonBlocking = 1,
  HostPortableAndMapped = 3,
  CaptureModeRelaxed = 2,
  CaptureStatusNone = 0,
};

inline constexpr unsigned hipCoherentHostMemory = 0x40000000;

enum CudaAttribute : int {
  CudaMultiprocessorCount = 16,
  CudaCapabilityMajor = 75,
  CudaCapabilityMinor = 76,
  CudaMaxDynamicSharedBytes = 8, ///< Of a function; the others are of a device.
};

/// CUlaunchAttribute, for one whose value is an int.
struct CudaLaunchAttribute {
  int id = 0;
  alignas(8) std::array<int, 16> value{};
};
inline constexpr int cudaProgrammaticStreamSerialization = 6;

/// CUlaunchConfig.
struct CudaLaunch {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned sharedBytes;
  void* stream;
  CudaLaunchAttribute* attributes;
  unsigned attributeCount;
};

/// CUtensorMap.
struct alignas(128) EncodedMap {
  std::array<char, 128> opaque;
};

enum CudaMapOption : int {
  CudaMapOfUint16 = 1,
  CudaMapNotInterleaved = 0,
  CudaMapSwizzledOver128 = 3,
  CudaMapPromotedTo128 = 2,
  CudaMapFilledWithZeros = 0,
};

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a name and a parameter list.
#define SAMEBITS_DECLARE_COMMON(member, hip, cuda, parameters) int(*member) parameters = nullptr;
#define SAMEBITS_DECLARE(member, symbol, parameters) int(*member) parameters = nullptr;
// NOLINTEND(bugprone-macro-parentheses)

struct DriverApi {
  SAMEBITS_DRIVER_FUNCTIONS(SAMEBITS_DECLARE_COMMON)
};

struct HipApi {
  SAMEBITS_HIP_FUNCTIONS(SAMEBITS_DECLARE)
};

struct CudaApi {
  SAMEBITS_CUDA_FUNCTIONS(SAMEBITS_DECLARE)
};

#undef SAMEBITS_DECLARE_COMMON
#undef SAMEBITS_DECLARE

} // namespace samebits::inline runtime
