#include "tests/kernels/harness.h"

namespace samebits {
namespace {

using Dropouts = KernelTest;
ON_AMD_TARGETS(Dropouts);

const Graph& documents() {
  static const Graph graph =
      graphOf("q bf16 2,2,Lq,32; k bf16 2,1,Lkv,32; v bf16 2,1,Lkv,32; doc i32 Lkv; seed i64 1 77",
              attentionOf(field("mask_mod", "q_pos >= kv_idx and doc[q_pos] == doc[kv_idx]") +
                          R"("dropout": 0.4,)" + field("seed", "seed[0]")),
              outAndLse);
  return graph;
}

/// Documents of 37, 1 and 130 positions.
TensorMap packedInputs() {
  std::vector<double> ids(37, 5);
  ids.push_back(2);
  ids.resize(168, 3);
  return inputsFor(documents(), {{"Lq", 168}}, {{"doc", tensorOf(DType::I32, {168}, ids)}});
}

/// Keeps the keys from `first` to `end`, and the last `queries` queries among them.
TensorMap cut(const TensorMap& inputs, int64_t first, int64_t end, int64_t queries) {
  TensorMap part{{"seed", inputs.at("seed")}};
  part.merge(sliced({{"doc", inputs.at("doc")}}, 0, first, end - first));
  for (const char* name : {"k", "v"})
    part.merge(sliced({{name, inputs.at(name)}}, 2, first, end - first));
  for (const char* name : {"q", "grad_o", "grad_lse"})
    part.merge(sliced({{name, inputs.at(name)}}, 2, end - queries, queries));
  return part;
}

TEST_P(Dropouts, HaveEagersMaskForwardAndBackward) {
  TensorMap inputs = packedInputs();
  const TensorMap results = run(documents(), inputs, withGradients);
  EXPECT_TRUE(matchesEager(documents(), inputs, withGradients, results));
  inputs.at("seed").set(0, 78);
  EXPECT_FALSE(matchesEager(documents(), inputs, withGradients, results));
}

TEST_P(Dropouts, FollowTheDocumentAndNotTheTiles) {
  const TensorMap inputs = packedInputs();
  TensorMap results = run(documents(), inputs, withGradients);
  for (const auto& [first, length] : {std::pair(37, 1), {38, 130}})
    EXPECT_TRUE(sameBits(sliced(results, 2, first, length),
                         run(documents(), cut(inputs, first, first + length, length), withGradients)));

  Work work;
  std::erase_if(results, [](const auto& each) { return each.first == "grad_k" || each.first == "grad_v"; });
  EXPECT_TRUE(sameBits(sliced(results, 2, 150, 1),
                       runCounted(documents(), cut(inputs, 0, 151, 1), withGradients, work)));
  EXPECT_GT(work["decode"].mfma, 0U);
}

} // namespace
} // namespace samebits
