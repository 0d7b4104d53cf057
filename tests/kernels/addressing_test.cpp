// Offsets past 2^31 elements and 4 GiB. The tensors lie in huge mappings of which few pages are touched, and
// must give the bits of compact ones.

#include "check/sequence.h"
#include "runtime/binding.h"
#include "tests/kernels/harness.h"

namespace samebits {
namespace {

/// Elements. Even one byte each would be past 4 GiB.
constexpr int64_t far = (int64_t{1} << 32) + 4096;

class Addressing : public KernelTest {
protected:
  TensorView& allocate(const std::string& name, DType dtype, const std::vector<int64_t>& shape,
                       const std::vector<int64_t>& strides) {
    int64_t span = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      span += (shape[axis] - 1) * strides[axis];
    void* data = device->memory().allocate(name, span * bytesOf(dtype), emulator::Memory::Initially::Zero);
    return views[name] = {data, dtype, shape, strides};
  }

  /// Places the tensors as they are, but for the stride of `axis` where they have one.
  void place(const TensorMap& tensors, size_t axis = SIZE_MAX, int64_t stride = 0) {
    for (const auto& [name, tensor] : tensors) {
      std::vector<int64_t> strides = tensor.view().strides;
      if (axis < strides.size())
        strides[axis] = stride;
      copyElements(tensor.view(), allocate(name, tensor.dtype(), tensor.shape(), strides));
    }
  }

  /// Runs on the placed tensors, among which `expected` has been placed as zeros.
  testing::AssertionResult gives(const TensorMap& expected, const Graph& graph, bool grad) {
    const auto find = [&](const std::string& name) {
      return views.contains(name) ? &views.at(name) : nullptr;
    };
    std::vector<const TensorView*> tensors;
    std::vector<const TensorView*> gradients;
    for (const TensorDecl& tensor : graph.tensors) {
      tensors.push_back(find(tensor.name));
      gradients.push_back(find(gradientName(tensor)));
    }
    const Operands operands{tensors, gradients};
    const Executable executable(graph, programOf(graph, grad), device);
    const auto scratch = [&](int64_t bytes) {
      return std::span(static_cast<std::byte*>(device->memory().allocate("scratch", bytes)), bytes);
    };
    const std::span saved = scratch(executable.scratchSizes(Direction::Forward, operands).savedBytes);
    for (const Direction direction : {Direction::Forward, Direction::Backward})
      if (grad || direction == Direction::Forward)
        executable.launch(direction, operands,
                          {scratch(executable.scratchSizes(direction, operands).workspaceBytes), saved});
    TensorMap results;
    for (const auto& [name, tensor] : expected)
      results[name] = copyOf(views.at(name));
    return sameBits(expected, results);
  }

  static TensorMap zerosLike(TensorMap tensors) {
    for (auto& [name, tensor] : tensors)
      tensor = Tensor(tensor.dtype(), tensor.shape());
    return tensors;
  }

  std::shared_ptr<EmulatedDevice> device = std::make_shared<EmulatedDevice>(GetParam());
  ViewMap views;
};
ON_AMD_TARGETS(Addressing);

TEST_P(Addressing, ReachesFarSequencesHeadsAndRows) {
  struct Case {
    TensorMap inputs;
    size_t axis;
    int64_t stride;
  };
  // Rows 2^22 elements apart are read in place, and wider ones through a copy.
  for (const auto& [inputs, axis, stride] :
       {Case{causalInputs(2, 1, 1, 140, 70), 0, far}, Case{causalInputs(1, 2, 2, 3, 70), 1, far},
        Case{causalInputs(1, 1, 1, 530, 530), 2, int64_t{1} << 22},
        Case{causalInputs(1, 1, 1, 40, 40), 2, int64_t{1} << 27}}) {
    const TensorMap expected = run(causalGraph(), inputs, withGradients);
    place(inputs, axis, stride);
    place(zerosLike(expected), axis, stride);
    EXPECT_TRUE(gives(expected, causalGraph(), withGradients)) << "axis " << axis << ", stride " << stride;
  }
}

TEST_P(Addressing, ReachesFarPagesThroughAFarTable) {
  constexpr int64_t pageSize = 16;
  const std::vector<double> farPages{65536, 70001, (1 << 20) + 3, (1 << 21) + 5};
  TensorMap inputs = inputsFor(
      pagedCausalGraph(), {{"H", 2}, {"Hkv", 1}, {"Pages", 4}, {"Size", pageSize}},
      {{"table", tensorOf(DType::I32, {2, 2}, {0, 1, 2, 3})}, {"lens", tensorOf(DType::I32, {2}, {32, 21})}});
  const TensorMap expected = run(pagedCausalGraph(), inputs, forwardOnly);
  EXPECT_TRUE(matchesEager(pagedCausalGraph(), inputs, forwardOnly, expected));

  place(inputs);
  place(zerosLike(expected));
  place({{"table", tensorOf(DType::I32, {2, 2}, farPages)}}, 0, far);
  for (const char* name : {"k", "v"}) {
    const TensorView compact = inputs.at(name).view();
    const TensorView pool = allocate(name, DType::BF16, {1 << 22, pageSize, 1, 128}, compact.strides);
    for (int page = 0; page < 4; ++page)
      copyElements(narrow(compact, 0, page, 1), narrow(pool, 0, static_cast<int64_t>(farPages[page]), 1));
  }
  EXPECT_TRUE(gives(expected, pagedCausalGraph(), forwardOnly));
}

TEST_P(Addressing, ReachesFarIntoCapturedTensors) {
  const Graph graph = wanting(
      graphOf("q bf16 1,2,9,16; k bf16 1,2,40,16; v bf16 1,2,40,16; bias f32 2,9,40; table f16 N; "
              "keep bool N i0 % 3 > 0; start i64 1 0",
              attentionOf(field("score_mod", "score + bias[h, q_idx, kv_idx] + table[start[0] + kv_idx]") +
                          field("mask_mod", "keep[start[0] + kv_idx]")),
              outAndLse),
      {"bias"});
  const TensorMap inputs = inputsFor(graph, {{"N", 40}});
  const TensorMap expected = run(graph, inputs, withGradients);
  EXPECT_TRUE(matchesEager(graph, inputs, withGradients, expected));

  place(inputs);
  place(zerosLike(expected));
  place({{"bias", inputs.at("bias")}, {"grad_bias", Tensor(DType::F32, {2, 9, 40})}}, 0, far);
  place({{"start", tensorOf(DType::I64, {1}, {far})}});
  for (const char* name : {"table", "keep"})
    copyElements(inputs.at(name).view(),
                 narrow(allocate(name, inputs.at(name).dtype(), {far + 40}, {1}), 0, far, 40));
  EXPECT_TRUE(gives(expected, graph, withGradients));
}

} // namespace
} // namespace samebits
