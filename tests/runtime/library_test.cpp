// The public library, as a host would use it on a GPU: here the stand-in HIP runtime.

#include "samebits/samebits.hpp"
#include "tests/runtime/stand_in_hip.h"

#include <gtest/gtest.h>
#include <hip/hip_runtime_api.h>

#include <cmath>
#include <filesystem>
#include <map>
#include <thread>
#include <unistd.h>

namespace {
thread_local long hostAllocations = 0;
} // namespace

void* operator new(size_t bytes) {
  ++hostAllocations;
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept {
  std::free(memory);
}
void operator delete(void* memory, size_t) noexcept {
  std::free(memory);
}

namespace samebits {
namespace {

constexpr int64_t length = 70;
constexpr int64_t headSize = 16;
constexpr size_t elementCount = 2 * length * headSize;

Graph causalGraph() {
  Builder builder;
  for (const char* name : {"q", "k", "v"})
    builder.input(name, "f32", "B, 2, S, 16", true);
  Attention node;
  node.query = "q", node.key = "k", node.value = "v", node.out = "o";
  node.mask_mod = "distance = q_idx - kv_idx\n distance >= 0";
  return builder.attention(node).output("o").finish();
}

Options optionsFor(const char* backend, int device = 0) {
  Options options;
  options.backend = backend;
  options.target = "gfx950";
  options.device = device;
  options.backward = 1;
  return options;
}

/// Tensors that are views of [B, S, H, D], with scratch, on a device of the stand-in, which the host can
/// read.
class Step {
public:
  Step(const Program& program, DLDevice device) : program(program), device(device) {
    for (const char* name : {"q", "k", "v", "o", "grad_q", "grad_k", "grad_v", "grad_o"}) {
      auto* data = static_cast<float*>(allocate(elementCount * sizeof(float)));
      for (size_t i = 0; i < elementCount; ++i)
        data[i] = std::sin(static_cast<float>(i * (bindings.size() + 1)));
      tensors[name] = {data, device, 4, {kDLFloat, 32, 1}, shape.data(), strides.data(), 0};
      bindings.push_back({name, &tensors[name]});
    }
    scratch = program.scratchSizes(SAMEBITS_FORWARD, bindings);
    scratch.workspace_bytes =
        std::max(scratch.workspace_bytes, program.scratchSizes(SAMEBITS_BACKWARD, bindings).workspace_bytes);
    scratch.workspace = allocate(scratch.workspace_bytes + 1);
    scratch.saved = allocate(scratch.saved_bytes + 1);
  }

  ~Step() {
    std::ignore = hipSetDevice(device.device_id);
    for (void* block : blocks)
      EXPECT_EQ(hipFree(block), hipSuccess);
    std::ignore = hipSetDevice(0);
  }

  std::vector<float> run(void* stream = nullptr) {
    program.launch(SAMEBITS_FORWARD, bindings, scratch, stream);
    program.launch(SAMEBITS_BACKWARD, bindings, scratch, stream);
    return results();
  }

  std::vector<float> results() {
    std::vector<float> results;
    for (const char* name : {"o", "grad_q", "grad_k", "grad_v"})
      std::copy_n(static_cast<float*>(tensors[name].data), elementCount, std::back_inserter(results));
    return results;
  }

  std::array<int64_t, 4> shape{1, 2, length, headSize};
  std::array<int64_t, 4> strides{elementCount, headSize, 2 * headSize, 1};
  std::map<std::string, DLTensor> tensors;
  Bindings bindings;
  samebits_scratch scratch{};

private:
  void* allocate(size_t bytes) {
    std::ignore = hipSetDevice(device.device_id);
    EXPECT_EQ(hipMalloc(&blocks.emplace_back(), bytes), hipSuccess);
    EXPECT_EQ(hipMemsetD8(blocks.back(), 0xff, bytes), hipSuccess);
    std::ignore = hipSetDevice(0);
    return blocks.back();
  }

  Program program;
  DLDevice device;
  std::vector<void*> blocks;
};

template <typename Action> std::string failureOf(samebits_status status, Action action) {
  try {
    action();
  } catch (const Failure& failure) {
    EXPECT_EQ(failure.status(), status) << failure.what();
    return failure.what();
  }
  return "no failure";
}

#define EXPECT_BAD_INPUT(statement, text)                                                                    \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, text, failureOf(SAMEBITS_BAD_INPUT, [&] { statement; }))

class Library : public testing::Test {
protected:
  static std::filesystem::path folder() {
    return std::filesystem::temp_directory_path() / ("samebits-library-" + std::to_string(getpid()));
  }
  static void SetUpTestSuite() { setenv("SAMEBITS_CACHE_DIR", folder().c_str(), 1); }
  static void TearDownTestSuite() { std::filesystem::remove_all(folder()); }

  Program gpu = causalGraph().compile(optionsFor("gpu"));
};

TEST_F(Library, EveryBackendAndABundleAgree) {
  const std::vector<float> results = Step(gpu, {kDLROCM, 0}).run();
  EXPECT_EQ(gpu.backend() + gpu.target() + gpu.toolchain().substr(0, 6), "gpugfx950hiprtc");
  EXPECT_TRUE(Step(causalGraph().compile(optionsFor("emulator")), {kDLCPU, 0}).run() == results);
  causalGraph().writeBundle(folder() / "bundle", optionsFor(nullptr));
  EXPECT_TRUE(Step(Program::load(folder() / "bundle"), {kDLROCM, 0}).run() == results);
  const std::vector<float> eager = Step(causalGraph().compile(optionsFor("eager")), {kDLCPU, 0}).run();
  for (size_t i = 0; i < results.size(); ++i)
    ASSERT_NEAR(results[i], eager[i], 2e-5) << i;
}

TEST_F(Library, ALaunchUsesTheCallersStreamAndLeavesItsDevice) {
  Step step(causalGraph().compile(optionsFor("gpu", 1)), {kDLROCM, 1});
  const auto forbiddenCalls = [] {
    return standInCalls("hipMalloc") + standInCalls("hipDeviceSynchronize") + standInCalls("hipMemcpyHtoD") +
           standInCalls("hipMemcpyDtoH") + standInCalls("hipMemsetD8Async") +
           standInCalls("hipModuleLoadData");
  };
  hipStream_t stream = nullptr;
  EXPECT_TRUE(hipSetDevice(1) == hipSuccess && hipStreamCreateWithFlags(&stream, 0) == hipSuccess &&
              hipSetDevice(0) == hipSuccess);
  const long before = forbiddenCalls();
  const std::vector<float> untouched = step.results();
  EXPECT_TRUE(step.run(stream) == untouched);
  EXPECT_EQ(forbiddenCalls(), before);
  EXPECT_EQ(hipStreamDestroy(stream), hipSuccess);
  EXPECT_TRUE(step.results() == Step(gpu, {kDLROCM, 0}).run()) << "a partition gives other bits";
  int device = -1;
  EXPECT_TRUE(hipGetDevice(&device) == hipSuccess && device == 0);
}

TEST_F(Library, ThreadsShareAProgramAndCompileAtOnce) {
  const std::vector<float> expected = Step(gpu, {kDLROCM, 0}).run();
  std::vector<std::jthread> threads(3);
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([&, i] {
      EXPECT_TRUE(Step(gpu, {kDLROCM, 0}).run() == expected);
      const std::string expr = "x[i0] + " + std::to_string(i);
      EXPECT_EQ(Builder()
                    .input("x", "f32", "N")
                    .map("y", "f32", "N", expr.c_str())
                    .output("y")
                    .finish()
                    .compile()
                    .backend(),
                "gpu");
    });
  }
}

TEST_F(Library, GivesTheShapesOfResults) {
  const Step step(gpu, {kDLROCM, 0});
  const TensorShape result = gpu.shapeOf("o", {step.bindings.begin(), step.bindings.begin() + 3});
  EXPECT_EQ(result.shape, (std::vector<int64_t>{1, 2, length, headSize}));
  EXPECT_EQ(result.dtype.bits, 32);
}

TEST_F(Library, BadCallsAreErrorsAndLaunchNothing) {
  const long before = standInCalls("hipModuleLaunchKernel");
  const std::vector<std::pair<void (*)(Step&), const char*>> cases{
      {[](Step& step) { step.bindings[1].name = "kk"; }, "no input or output 'kk'"},
      {[](Step& step) { step.bindings[1].name = "q"; }, "bound twice"},
      {[](Step& step) { step.bindings[1].tensor = nullptr; }, "null"},
      {[](Step& step) { step.bindings.resize(3); }, "'o' is missing"},
      {[](Step& step) { step.tensors["v"].dtype.bits = 64; }, "'v' has DLPack type"},
      {[](Step& step) { step.tensors["v"].ndim = 3; }, "'v'"},
      {[](Step& step) { step.tensors["v"].device.device_type = kDLCPU; }, "'v' must be on GPU 0"},
      {[](Step& step) { step.tensors["v"].byte_offset = 1; }, "not aligned"},
      {[](Step& step) { step.strides[1] = 0; }, "cannot have stride 0"},
      {[](Step& step) { step.scratch.saved_bytes = 1; }, "saved block has 1 bytes"}};
  for (const auto& [damage, message] : cases) {
    Step step(gpu, {kDLROCM, 0});
    damage(step);
    EXPECT_BAD_INPUT(step.run(), message);
  }
  EXPECT_EQ(standInCalls("hipModuleLaunchKernel"), before);
  EXPECT_BAD_INPUT(Graph::parse("{\n  \"version\": }", "mine.json"), "mine.json:2:");
  EXPECT_BAD_INPUT(causalGraph().compile(optionsFor("emulater")), "did you mean 'emulator'");
  EXPECT_BAD_INPUT(Program::load("/nowhere"), "/nowhere");
  EXPECT_EQ(samebits_compile(nullptr, nullptr, nullptr), SAMEBITS_BAD_INPUT);
  EXPECT_NE(
      failureOf(SAMEBITS_UNAVAILABLE, [] { causalGraph().compile(optionsFor("gpu", 2)); }).find("no GPU 2"),
      std::string::npos);
}

// Last, as launches stay skipped.
TEST_F(Library, ALaunchAllocatesNothingOnTheHost) {
  const Step step(gpu, {kDLROCM, 0});
  standInSkipWork();
  const long before = hostAllocations;
  gpu.launch(SAMEBITS_FORWARD, step.bindings, step.scratch);
  gpu.launch(SAMEBITS_BACKWARD, step.bindings, step.scratch);
  EXPECT_EQ(hostAllocations, before);
  causalGraph();
  EXPECT_GT(hostAllocations, before) << "the library's allocations are not being counted";
}

} // namespace
} // namespace samebits
