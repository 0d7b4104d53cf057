// A GPU's own resources, on the stand-in HIP runtime.

#include "runtime/device/gpu.h"
#include "tests/expect_error.h"
#include "tests/runtime/stand_in_hip.h"

#include <hip/hip_runtime_api.h>

#include <algorithm>
#include <thread>

namespace samebits {
namespace {

/// Whether a capture in the strictest mode survives `action`.
bool captureSurvives(const std::function<void(void* stream)>& action) {
  const std::shared_ptr<void> owner = openGpu(Vendor::Amd, 0)->createStream();
  auto* stream = static_cast<hipStream_t>(owner.get());
  EXPECT_EQ(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal), hipSuccess);
  action(stream);
  hipGraph_t graph = nullptr;
  return hipStreamEndCapture(stream, &graph) == hipSuccess && hipGraphDestroy(graph) == hipSuccess;
}

TEST(Gpu, MakesItsWordAndItsZerosOnceAndBesideACapture) {
  const auto use = [](int index) {
    const std::shared_ptr<Gpu> gpu = openGpu(Vendor::Amd, index);
    EXPECT_EQ(*gpu->errorWord().host, 0U);
    const std::span zeros(static_cast<const char*>(gpu->zeroPage()), zeroPageBytes);
    EXPECT_EQ(std::ranges::count(zeros, 0), std::ssize(zeros));
  };
  EXPECT_TRUE(captureSurvives([&](void*) { use(0); }));
  EXPECT_TRUE(captureSurvives([&](void*) { std::thread(use, 1).join(); }));
  use(0);
  EXPECT_EQ(standInCalls("hipHostMalloc"), 2);
  EXPECT_EQ(standInCalls("hipMalloc"), 2);
  EXPECT_FALSE(
      captureSurvives([](void*) { EXPECT_THROW(openGpu(Vendor::Amd, 0)->allocate("x", 1, 0), Error); }));
}

TEST(Gpu, TheErrorWordIsTakenOnceAfterAWait) {
  const std::shared_ptr<Gpu> gpu = openGpu(Vendor::Amd, 0);
  const std::shared_ptr<void> stream = gpu->createStream();
  const ErrorWord word = gpu->errorWord();
  EXPECT_EQ(hipMemsetD8Async(word.device, 7, 1, static_cast<hipStream_t>(stream.get())), hipSuccess);
  EXPECT_EQ(word.take(), 0U);
  gpu->wait(stream.get());
  EXPECT_EQ(openGpu(Vendor::Amd, 1)->errorWord().take(), 0U);
  EXPECT_EQ(word.take(), 7U);
  EXPECT_EQ(word.take(), 0U);
}

TEST(Gpu, AWaitSparesCaptures) {
  const std::shared_ptr<Gpu> gpu = openGpu(Vendor::Amd, 0);
  EXPECT_TRUE(captureSurvives([&](void* captured) {
    gpu->wait(gpu->createStream().get());
    EXPECT_TRUE(failsWith(ErrorKind::BadInput, "being captured", [&] { gpu->wait(captured); }));
  }));
}

} // namespace
} // namespace samebits
