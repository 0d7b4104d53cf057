// What the public library refuses, and how it is stopped.

#include "tests/runtime/library_rig.h"

#include <thread>

namespace samebits {
namespace {

TEST_F(Library, GradientsMayInterleaveButNotOverlap) {
  Step step(gpu, {kDLROCM, 0});
  const std::vector<float> expected = step.run();
  // One [S, 3, H, D] buffer, as behind a fused projection.
  void* memory = nullptr;
  ASSERT_EQ(hipMalloc(&memory, 3 * elementCount * sizeof(float)), hipSuccess);
  auto* fused = static_cast<float*>(memory);
  std::array<int64_t, 4> strides{3 * elementCount, headSize, 6 * headSize, 1};
  for (int64_t part = 0; const char* name : {"grad_q", "grad_k", "grad_v"}) {
    step.tensors[name].data = fused + 2 * headSize * part++;
    step.tensors[name].strides = strides.data();
  }
  gpu.launch(SAMEBITS_BACKWARD, step.bindings, step.scratch);
  EXPECT_EQ(fused[3 * elementCount - 1], expected.back());
  EXPECT_EQ(fused[2 * headSize], expected[2 * elementCount]);

  const auto backward = [&] { gpu.launch(SAMEBITS_BACKWARD, step.bindings, step.scratch); };
  step.tensors["grad_k"].data = fused + 2 * headSize - 1;
  EXPECT_BAD_INPUT(backward(), "'grad_q' is written, and overlaps 'grad_k'");
  step.tensors["grad_k"] = step.tensors["grad_o"];
  EXPECT_BAD_INPUT(backward(), "'grad_k' is written, and overlaps 'grad_o'");
  step.tensors["grad_k"] = step.tensors["o"];
  EXPECT_BAD_INPUT(backward(), "'grad_k' is written, and overlaps 'o'");
  EXPECT_EQ(hipFree(memory), hipSuccess);
}

TEST_F(Library, AWaitOrTheNextLaunchRaisesWhatAKernelFoundOnce) {
  Attention node;
  node.query = node.key = node.value = "x", node.out = "o";
  node.cu_seqlens_q = node.cu_seqlens_kv = "starts";
  Builder builder;
  builder.input("x", "f32", "T, 2, 16").input("starts", "i32", "2").attention(node).output("o");
  const Program packed = builder.finish().compile();
  // The step only lends its memory.
  Step step(gpu, {kDLROCM, 0});
  std::array<int64_t, 3> rows{length, 2, headSize};
  const DLTensor x{step.tensors["q"].data, {kDLROCM, 0}, 3, {kDLFloat, 32, 1}, rows.data(), nullptr, 0};
  const DLTensor o{step.tensors["o"].data, x.device, 3, x.dtype, x.shape, nullptr, 0};
  auto* offsets = static_cast<int32_t*>(step.tensors["k"].data);
  const DLTensor starts{offsets, x.device, 1, {kDLInt, 32, 1}, &rows[1], nullptr, 0};
  const Bindings bindings{{"x", &x}, {"starts", &starts}, {"o", &o}};
  samebits_scratch scratch = packed.scratchSizes(SAMEBITS_FORWARD, bindings);
  ASSERT_EQ(hipMalloc(&scratch.workspace, scratch.workspace_bytes + 1), hipSuccess);
  hipStream_t stream = nullptr;
  ASSERT_EQ(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking), hipSuccess);
  const auto launch = [&] { packed.launch(SAMEBITS_FORWARD, bindings, scratch, stream); };

  offsets[0] = 0, offsets[1] = length + 1;
  launch();
  EXPECT_BAD_INPUT(packed.wait(stream), "the cu_seqlens 'starts' must");
  EXPECT_TRUE(std::isnan(step.results().front()));
  launch();
  EXPECT_EQ(hipStreamSynchronize(stream), hipSuccess);
  EXPECT_BAD_INPUT(launch(), "the cu_seqlens 'starts' must");
  offsets[1] = length;
  launch();
  packed.wait(stream);
  EXPECT_TRUE(std::isfinite(step.results().front()));
  EXPECT_TRUE(hipStreamDestroy(stream) == hipSuccess && hipFree(scratch.workspace) == hipSuccess);
}

TEST_F(Library, AProgramOutlivesAFailedHipCallAndTheHostKeepsItsDevice) {
  const Program program = causalGraph().compile(optionsFor("gpu", 1));
  Step step(program, {kDLROCM, 1});
  const std::vector<float> expected = step.run();
  for (const char* function :
       {"hipGetDevice", "hipSetDevice", "hipModuleLaunchKernel", "hipStreamIsCapturing",
        "hipThreadExchangeStreamCaptureMode", "hipStreamSynchronize"}) {
    setenv("STAND_IN_FAIL", function, 1);
    const std::string message = failureOf(SAMEBITS_UNAVAILABLE, [&] { program.wait(), step.run(); });
    unsetenv("STAND_IN_FAIL");
    EXPECT_TRUE(message.ends_with("hipErrorUnknown")) << function << ": " << message;
    int device = -1;
    EXPECT_TRUE(hipGetDevice(&device) == hipSuccess && device == 0) << function;
  }
  EXPECT_TRUE(step.run() == expected);
}

TEST_F(Library, EagerRefusesWhatAGpuWould) {
  const Program eager = causalGraph().compile(optionsFor("eager"));
  const std::vector<std::pair<void (*)(Step&), const char*>> cases{
      {[](Step& step) { step.scratch.workspace = nullptr; }, "the workspace has 0 bytes"},
      {[](Step& step) { step.scratch.saved = nullptr; }, "the saved block has 0 bytes"},
      {[](Step& step) { step.scratch.saved = static_cast<char*>(step.scratch.saved) + 1; }, "aligned"},
      {[](Step& step) { step.bindings.erase(step.bindings.begin() + 3); }, "'o' is missing"}};
  for (const auto& [damage, message] : cases) {
    for (const Program& program : {gpu, eager}) {
      Step step(program, {program.backend() == "gpu" ? kDLROCM : kDLCPU, 0});
      damage(step);
      EXPECT_BAD_INPUT(program.launch(SAMEBITS_BACKWARD, step.bindings, step.scratch), message);
    }
  }
  const Step step(eager, {kDLCPU, 0});
  EXPECT_BAD_INPUT(eager.launch(SAMEBITS_BACKWARD, step.bindings, step.scratch),
                   "what the forward pass left");
}

TEST_F(Library, EagerIsNoStandInForAnotherTargetOrDevice) {
  Options options;
  options.target = "gfx942";
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "is gfx950, not gfx942",
                      failureOf(SAMEBITS_UNAVAILABLE, [&] { causalGraph().compile(options); }));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "no GPU 2",
                      failureOf(SAMEBITS_UNAVAILABLE, [] { causalGraph().compile(optionsFor(nullptr, 2)); }));
  EXPECT_EQ(gpu.numericsVersion(), samebits_numerics_version());
  EXPECT_TRUE(gpu.isDeterministic());
}

TEST_F(Library, ABuildersErrorNamesTheNode) {
  const auto build = [](const char* shape, const char* expr, const char* output = "z") {
    return Builder()
        .input("x", "f32", shape)
        .map("y", "f32", "N", "a = x[i0]\n a")
        .map("z", "f32", "N", expr)
        .output(output)
        .finish();
  };
  EXPECT_BAD_INPUT(build("N", "y[i0] + w"), "node 2 (map 'z'), expr: ");
  EXPECT_BAD_INPUT(build("N", "a = 1\n b = a +\n b"), "node 2 (map 'z'), expr, in 'b = a +': ");
  EXPECT_BAD_INPUT(build("N, -1", "y[i0]"), "the input 'x', shape: ");
  EXPECT_BAD_INPUT(build("N", "y[i0]", "w"), "the outputs: ");
  Step step(gpu, {kDLROCM, 0});
  step.tensors["v"].ndim = 3;
  EXPECT_BAD_INPUT(step.run(), "the input 'v': ");
}

TEST_F(Library, TheHookStopsACompileEagerAndTheEmulator) {
  // Uninterrupted, each launch below would take hours.
  constexpr int64_t longLength = int64_t{1} << 22;
  struct Hook {
    bool stops = true;
    std::thread::id caller;
  } hook;
  Attention node;
  node.query = node.key = node.value = "x", node.out = "o";
  const Graph graph = Builder().input("x", "bf16", "1, 1, S, 8").attention(node).output("o").finish();
  for (const char* backend : {"emulator", "eager"}) {
    Options options;
    options.backend = backend;
    options.interrupt_context = &hook;
    options.interrupt = [](void* context) {
      static_cast<Hook*>(context)->caller = std::this_thread::get_id();
      return int{static_cast<Hook*>(context)->stops};
    };
    if (options.backend == std::string("emulator"))
      EXPECT_EQ(failureOf(SAMEBITS_INTERRUPTED, [&] { graph.compile(options); }), "interrupted");
    hook.stops = false;
    const Program program = graph.compile(options);
    hook.stops = true;
    std::vector<uint16_t> data(2 * longLength * 8);
    std::array<int64_t, 4> shape{1, 1, longLength, 8};
    const DLTensor x{data.data(), {kDLCPU, 0}, 4, {kDLBfloat, 16, 1}, shape.data(), nullptr, 0};
    DLTensor o = x;
    o.byte_offset = data.size();
    samebits_scratch scratch = program.scratchSizes(SAMEBITS_FORWARD, {{"x", &x}, {"o", &o}});
    scratch.workspace = std::aligned_alloc(SAMEBITS_SCRATCH_ALIGNMENT, scratch.workspace_bytes);
    EXPECT_EQ(failureOf(SAMEBITS_INTERRUPTED,
                        [&] { program.launch(SAMEBITS_FORWARD, {{"x", &x}, {"o", &o}}, scratch); }),
              "interrupted");
    std::free(scratch.workspace);
  }
  EXPECT_EQ(hook.caller, std::this_thread::get_id());
}

} // namespace
} // namespace samebits
