#pragma once

#include "samebits/samebits.hpp"
#include "tests/runtime/stand_in_hip.h"

#include <gtest/gtest.h>
#include <hip/hip_runtime_api.h>

#include <cmath>
#include <filesystem>
#include <map>
#include <unistd.h>

namespace samebits {

inline constexpr int64_t length = 70;
inline constexpr int64_t headSize = 16;
inline constexpr size_t elementCount = 2 * length * headSize;

inline Graph causalGraph() {
  Builder builder;
  for (const char* name : {"q", "k", "v"})
    builder.input(name, "f32", "B, 2, S, 16", true);
  Attention node;
  node.query = "q", node.key = "k", node.value = "v", node.out = "o";
  node.mask_mod = "distance = q_idx - kv_idx\n distance >= 0";
  return builder.attention(node).output("o").finish();
}

inline Options optionsFor(const char* backend, int device = 0) {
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

} // namespace samebits
