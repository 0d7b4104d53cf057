// Our declarations of the vendors' functions, against their own headers, where those are installed.

#include "codegen/toolchain/rtc_api.h"
#include "runtime/device/driver_api.h"

#include <type_traits>

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#endif
#if __has_include(<nvrtc.h>)
#include <cuda.h>
#include <nvrtc.h>
#endif

namespace samebits {
namespace {

/// Whether the two are passed alike, and point to things of one size. Handles and addresses may be opaque.
template <typename Ours, typename Theirs> constexpr bool agree() {
  using Target = std::remove_cv_t<std::remove_pointer_t<Ours>>;
  if constexpr (std::is_void_v<Target> || std::is_same_v<Target, RtcApi::OpaqueProgram>)
    return sizeof(Theirs) == sizeof(void*) && !std::is_floating_point_v<Theirs>;
  else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>)
    return agree<Target, std::remove_cv_t<std::remove_pointer_t<Theirs>>>();
  else
    return sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
}

template <typename... Ours, typename Result, typename... Theirs>
constexpr bool matches(int (*)(Ours...), Result (*)(Theirs...)) {
  if constexpr (sizeof...(Ours) == sizeof...(Theirs))
    return agree<int, Result>() && (agree<Ours, Theirs>() && ...);
  return false;
}

// The check can fail.
using Real = int (*)(size_t*, float);
static_assert(matches(Real{}, Real{}));
static_assert(!matches(static_cast<int (*)(int*, float)>(nullptr), Real{}));
static_assert(!matches(static_cast<int (*)(size_t*, int)>(nullptr), Real{}));
static_assert(!matches(static_cast<int (*)(size_t*)>(nullptr), Real{}));

#define CHECK_RTC(prefix, getCodeSizeName, getCodeName)                                                      \
  static_assert(matches(RtcApi{}.createProgram, prefix##CreateProgram));                                     \
  static_assert(matches(RtcApi{}.compileProgram, prefix##CompileProgram));                                   \
  static_assert(matches(RtcApi{}.getProgramLogSize, prefix##GetProgramLogSize));                             \
  static_assert(matches(RtcApi{}.getProgramLog, prefix##GetProgramLog));                                     \
  static_assert(matches(RtcApi{}.getCodeSize, getCodeSizeName));                                             \
  static_assert(matches(RtcApi{}.getCode, getCodeName));                                                     \
  static_assert(matches(RtcApi{}.destroyProgram, prefix##DestroyProgram));

#ifdef __HIP_PLATFORM_AMD__
// The casts pick the C functions from beside the header's templates of the same names.
#define hipHostMalloc static_cast<hipError_t (*)(void**, size_t, unsigned)>(hipHostMalloc)
#define hipMalloc static_cast<hipError_t (*)(void**, size_t)>(hipMalloc)
#define CHECK_COMMON_HIP(member, hip, cuda, parameters) static_assert(matches(DriverApi{}.member, hip));
#define CHECK_HIP(member, symbol, parameters) static_assert(matches(HipApi{}.member, symbol));
SAMEBITS_DRIVER_FUNCTIONS(CHECK_COMMON_HIP)
SAMEBITS_HIP_FUNCTIONS(CHECK_HIP)
CHECK_RTC(hiprtc, hiprtcGetCodeSize, hiprtcGetCode)
static_assert(offsetof(HipProperties, name) == offsetof(hipDeviceProp_tR0600, name));
static_assert(offsetof(HipProperties, computeUnits) == offsetof(hipDeviceProp_tR0600, multiProcessorCount));
static_assert(offsetof(HipProperties, architecture) == offsetof(hipDeviceProp_tR0600, gcnArchName));
static_assert(sizeof(HipProperties) == sizeof(hipDeviceProp_tR0600));
static_assert(StreamNonBlocking == hipStreamNonBlocking);
static_assert(HostPortableAndMapped == (hipHostMallocPortable | hipHostMallocMapped));
static_assert(hipCoherentHostMemory == hipHostMallocCoherent);
static_assert(int{CaptureModeRelaxed} == hipStreamCaptureModeRelaxed);
static_assert(int{CaptureStatusNone} == hipStreamCaptureStatusNone);
static_assert(HIP_VERSION / 10'000'000 == HIP_VERSION_MAJOR &&
              HIP_VERSION / 100'000 % 100 == HIP_VERSION_MINOR);
#endif

#if __has_include(<nvrtc.h>)
#define CHECK_COMMON_CUDA(member, hip, cuda, parameters) static_assert(matches(DriverApi{}.member, cuda));
#define CHECK_CUDA(member, symbol, parameters) static_assert(matches(CudaApi{}.member, symbol));
SAMEBITS_DRIVER_FUNCTIONS(CHECK_COMMON_CUDA)
SAMEBITS_CUDA_FUNCTIONS(CHECK_CUDA)
CHECK_RTC(nvrtc, nvrtcGetCUBINSize, nvrtcGetCUBIN)
static_assert(int{StreamNonBlocking} == CU_STREAM_NON_BLOCKING);
static_assert(HostPortableAndMapped == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
static_assert(int{CaptureModeRelaxed} == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(int{CaptureStatusNone} == CU_STREAM_CAPTURE_STATUS_NONE);
static_assert(sizeof(EncodedMap) == sizeof(CUtensorMap) && alignof(EncodedMap) >= alignof(CUtensorMap));
static_assert(offsetof(CudaLaunch, block) == offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(CudaLaunch, sharedBytes) == offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(CudaLaunch, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(CudaLaunch, attributes) == offsetof(CUlaunchConfig, attrs));
static_assert(offsetof(CudaLaunch, attributeCount) == offsetof(CUlaunchConfig, numAttrs));
static_assert(sizeof(CudaLaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(CudaLaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(cudaProgrammaticStreamSerialization == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
static_assert(int{CudaMapOfUint16} == CU_TENSOR_MAP_DATA_TYPE_UINT16);
static_assert(int{CudaMapNotInterleaved} == CU_TENSOR_MAP_INTERLEAVE_NONE);
static_assert(int{CudaMapSwizzledOver128} == CU_TENSOR_MAP_SWIZZLE_128B);
static_assert(int{CudaMapPromotedTo128} == CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
static_assert(int{CudaMapFilledWithZeros} == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
static_assert(int{CudaMultiprocessorCount} == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(int{CudaCapabilityMajor} == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(int{CudaCapabilityMinor} == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(int{CudaMaxDynamicSharedBytes} == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
#endif

} // namespace
} // namespace samebits
