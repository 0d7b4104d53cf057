#include "tests/kernels/harness.h"

#include <cmath>

namespace samebits {
namespace {

using Fp8 = KernelTest;
ON_AMD_TARGETS(Fp8);

Graph withTypes(const std::string& query, const std::string& key, const std::string& value) {
  return graphOf(fmt::format("q {} 1,2,L,40; k {} 1,1,150,40; v {} 1,1,150,48", query, key, value),
                 attentionOf(field("mask_mod", "q_idx + 9 >= kv_idx")), outAndLse);
}

Tensor converted(const Tensor& tensor, DType type) {
  return tensorOf(type, tensor.shape(), valuesOf(tensor));
}

TEST_P(Fp8, GivesTheBitsOfTheWidenedTensors) {
  const Graph narrow = withTypes("bf16", "e4m3", "e4m3fnuz");
  const Graph wide = wanting(withTypes("bf16", "bf16", "bf16"), {"q"});
  for (const int64_t queries : {70, 2}) {
    TensorMap inputs = inputsFor(narrow, {{"L", queries}});
    // Only the last rows of a prefill keep these.
    inputs.at("k").set(77 * 40 + 3, NAN);
    inputs.at("v").set(75 * 48 + 47, NAN);
    const TensorMap results = run(narrow, inputs, withGradients);
    EXPECT_TRUE(matchesEager(narrow, inputs, withGradients, results));
    for (const char* name : {"k", "v"})
      inputs[name] = converted(inputs.at(name), DType::BF16);
    const int64_t finiteRows = std::min<int64_t>(queries, 66);
    EXPECT_TRUE(sameBits(sliced(run(wide, inputs, withGradients), 2, 0, finiteRows),
                         sliced(results, 2, 0, finiteRows)));
  }
}

TEST_P(Fp8, EveryByteIsReadAsItsOwnForm) {
  for (const auto& [query, form] :
       {std::pair("f16", "e4m3"), {"bf16", "e5m2"}, {"f32", "e4m3fnuz"}, {"f16", "e5m2fnuz"}}) {
    // With one key, the output is its value.
    const Graph graph = graphOf(fmt::format("q {0} 1,8,1,16; k {1} 1,8,1,16; v {1} 1,8,1,32", query, form),
                                attentionOf(field("score_mod", "0 * h")), R"("o")");
    const TensorMap inputs = inputsFor(graph);
    for (int byte = 0; byte < 256; ++byte)
      inputs.at("v").data()[byte] = static_cast<std::byte>(byte);
    const Tensor out = run(graph, inputs, forwardOnly).at("o");
    for (int byte = 0; byte < 256; ++byte) {
      const double expected = inputs.at("v").get(byte);
      EXPECT_TRUE(std::isnan(expected) ? std::isnan(out.get(byte)) : out.get(byte) == expected)
          << form << " " << byte;
    }
  }
}

TEST_P(Fp8, ScalesApplyToPagesByHead) {
  const Graph graph = graphOf("q bf16 2,4,1,32; k e4m3 20,16,2,32; v e5m2 20,16,2,32; ks f32 2; vs f32 2; "
                              "table i32 2,10 19 - 2 * i1 - i0; lens i32 2 150 - 99 * i0",
                              attentionOf(field("page_table", "table") + field("kv_lens", "lens") +
                                          field("key_scale", "ks") + field("value_scale", "vs")),
                              outAndLse);
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph), forwardOnly));
}

} // namespace
} // namespace samebits
