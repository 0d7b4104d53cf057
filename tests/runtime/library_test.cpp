// The public library, as a host would use it on a GPU: here the stand-in HIP runtime.

#include "tests/runtime/library_rig.h"

#include <thread>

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

TEST_F(Library, AProgramMayBeMadeAndFreedDuringACaptureThatOutlivesIt) {
  Step step(gpu, {kDLROCM, 0});
  hipStream_t stream = nullptr;
  ASSERT_EQ(hipStreamCreateWithFlags(&stream, 0), hipSuccess);
  ASSERT_EQ(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal), hipSuccess);
  const long loads = standInCalls("hipModuleLoadData");
  const auto captureNewProgram = [&](const char* expr, const char* out) {
    const Program program = Builder()
                                .input("x", "f32", "1, 2, S, 16")
                                .map("y", "f32", "1, 2, S, 16", expr)
                                .output("y")
                                .finish()
                                .compile();
    program.launch(SAMEBITS_FORWARD, {{"x", &step.tensors["q"]}, {"y", &step.tensors[out]}}, {}, stream);
  };
  captureNewProgram("3.0", "o");
  std::thread(captureNewProgram, "3.0", "grad_v").join();
  EXPECT_EQ(standInCalls("hipModuleLoadData"), loads + 1);
  hipGraph_t graph = nullptr;
  hipGraphExec_t replay = nullptr;
  ASSERT_EQ(hipStreamEndCapture(stream, &graph), hipSuccess);
  ASSERT_EQ(hipGraphInstantiateWithFlags(&replay, graph, 0), hipSuccess);
  EXPECT_EQ(hipGraphLaunch(replay, stream), hipSuccess);
  EXPECT_NE(step.results().back(), 3);
  gpu.wait(stream);
  EXPECT_TRUE(step.results().front() == 3 && step.results().back() == 3);
  EXPECT_TRUE(hipGraphExecDestroy(replay) == hipSuccess && hipGraphDestroy(graph) == hipSuccess &&
              hipStreamDestroy(stream) == hipSuccess);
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
      {[](Step& step) { step.tensors["v"].dtype.bits = 128; }, "'v' has DLPack type"},
      {[](Step& step) { step.tensors["v"].ndim = 3; }, "'v'"},
      {[](Step& step) { step.tensors["v"].device.device_type = kDLCPU; }, "'v' must be on GPU 0"},
      {[](Step& step) { step.tensors["v"].byte_offset = 1; }, "not aligned"},
      {[](Step& step) { step.strides[1] = 0; }, "'o' is written, and overlaps itself"},
      {[](Step& step) { step.tensors["o"].data = step.tensors["k"].data; },
       "'o' is written, and overlaps 'k'"},
      {[](Step& step) { step.scratch.workspace = step.tensors["q"].data; },
       "the workspace is written, and overlaps"},
      {[](Step& step) { step.scratch.saved = step.scratch.workspace; }, "is written, and overlaps the"},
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

TEST_F(Library, ALaunchAllocatesNothingOnTheHost) {
  const Step step(gpu, {kDLROCM, 0});
  standInSkipWork(1);
  gpu.launch(SAMEBITS_BACKWARD, step.bindings, step.scratch);
  const long before = hostAllocations;
  gpu.launch(SAMEBITS_FORWARD, step.bindings, step.scratch);
  gpu.launch(SAMEBITS_BACKWARD, step.bindings, step.scratch);
  EXPECT_EQ(hostAllocations, before);
  standInSkipWork(0);
  causalGraph();
  EXPECT_GT(hostAllocations, before) << "the library's allocations are not being counted";
}

} // namespace
} // namespace samebits
