// Maps that leave their work to a neighbour. An output must go through memory, so making the intermediate
// tensors outputs gives the unfused program to compare with.

#include "runtime/eager/eager.h"
#include "tests/kernels/harness.h"

#include <algorithm>

namespace samebits {
namespace {

class Fusion : public KernelTest {
protected:
  /// `y` must come out of no map kernel, with the bits that it has when `between` are outputs too.
  static void expectFused(const std::string& inputs, const std::string& nodes, const std::string& between,
                          const std::vector<SizeValues>& sizes) {
    const Graph fused = graphOf(inputs, nodes, R"("y")");
    const Graph apart = graphOf(inputs, nodes, R"("y", )" + between);
    for (const SizeValues& each : sizes) {
      const TensorMap tensors = inputsFor(fused, each);
      Work fusedWork;
      Work apartWork;
      const TensorMap results = runCounted(fused, tensors, forwardOnly, fusedWork);
      EXPECT_TRUE(matchesEager(fused, tensors, forwardOnly, results));
      EXPECT_TRUE(sameBits(results, runCounted(apart, tensors, forwardOnly, apartWork)));
      EXPECT_TRUE(sameBits(results, run(fused, tensors, forwardOnly, {{Layout::Scattered}})));
      EXPECT_FALSE(fusedWork.contains("map"));
      EXPECT_TRUE(apartWork.contains("map"));
    }
  }
};
ON_AMD_TARGETS(Fusion);

TEST_P(Fusion, OfMapsIntoMapsChangesNoBit) {
  // Each is read once, and out of range at that. As outputs, they must all go through memory.
  const std::string nodes = mapOf("wide", "N,6", "x[i0, i1] * 1.001", "bf16") +
                            mapOf("turned", "6,N", "wide[i1, i0 - 7] * 30000", "f16") +
                            mapOf("whole", "N,6", "int(turned[i1, i0] * 1e6)", "i32") +
                            mapOf("y", "N,6", "whole[i0 + 1, i1] / 3 + x[i0, i1]");
  const Graph fused = graphOf("x f32 N,6", nodes, R"("y")");
  const Graph apart = graphOf("x f32 N,6", nodes, R"("y", "wide", "turned", "whole")");
  const TensorMap inputs = inputsFor(fused, {{"N", 50}});
  Work fusedWork;
  Work apartWork;
  EXPECT_TRUE(sameBits(runCounted(fused, inputs, forwardOnly, fusedWork),
                       runCounted(apart, inputs, forwardOnly, apartWork)));
  // One launch against four, which round their counts of workgroups up differently.
  EXPECT_LT(fusedWork.at("map").workgroups * 3, apartWork.at("map").workgroups);
}

TEST_P(Fusion, SplitsAndJoinsHeadsWithoutACopy) {
  const std::string inputs = "x bf16 B,S,24; w bf16 128,24";
  const std::string nodes = R"({"op": "linear", "input": "x", "weight": "w", "out": "qkv"},)" +
                            mapOf("q", "B,2,S,32", "qkv[i0, i2, i1 * 32 + i3]", "bf16") +
                            mapOf("k", "B,1,S,32", "qkv[i0, i2, 64 + i3]", "bf16") +
                            mapOf("v", "B,1,S,32", "qkv[i0, i2, 96 + i3]", "bf16") + attentionOf("") +
                            mapOf("y", "B,S,64", "o[i0, i2 // 32, i1, i2 % 32]", "bf16");
  expectFused(inputs, nodes, R"("q", "k", "v", "o")", {{{"B", 2}, {"S", 3}}, {{"B", 2}, {"S", 70}}});
  const Graph graph = graphOf(inputs, nodes, R"("y")");
  Work work;
  runCounted(graph, inputsFor(graph, {{"B", 2}, {"S", 70}}), forwardOnly, work);
  EXPECT_FALSE(work.contains("copy"));
}

TEST_P(Fusion, FinishesALinearWithAResidual) {
  expectFused("x bf16 2,M,40; w bf16 70,40; r f32 2,M,70; gain f32 70; row f16 M",
              R"({"op": "linear", "input": "x", "weight": "w", "out": "h"},)" +
                  mapOf("y", "2,M,70", "sigmoid(h[i0, i1, i2]) * gain[i2] + r[i0, i1, i2] * row[i1]", "f16"),
              R"("h")", {{{"M", 1}}, {{"M", 77}}});
}

TEST_P(Fusion, MergesByLseInPrefillAndInDecoding) {
  expectFused("q bf16 1,2,L,20; k bf16 1,1,90,20; v bf16 1,1,90,20; other bf16 1,2,L,20; before f32 1,2,L",
              attentionOf("") + mapOf("y", "1,2,L,20",
                                      "w = sigmoid(lse[i0, i1, i2] - before[i0, i1, i2]); "
                                      "w * o[i0, i1, i2, i3] + (1 - w) * other[i0, i1, i2, i3]"),
              R"("o")", {{{"L", 2}}, {{"L", 150}}});
}

TEST_P(Fusion, NormsAndRotatesQueriesAsTheyAreLoaded) {
  // The first positions wrap around the tables, and the last lie past them.
  expectFused(
      "x bf16 1,2,L,40; gain f32 40; cos f32 140,20; sin bf16 140,40; k bf16 1,1,70,40; v bf16 1,1,70,8",
      mapOf("n", "1,2,L,40",
            "x[i0, i1, i2, i3] * gain[i3] * rsqrt(sum(x[i0, i1, i2, j] ** 2 for j in range(40)))", "bf16") +
          mapOf("q", "1,2,L,40",
                "other = -n[i0, i1, i2, i3 + 20] if i3 < 20 else n[i0, i1, i2, i3 - 20]; "
                "n[i0, i1, i2, i3] * cos[i2 - 1, i3 // 2] + other * sin[i2, i3]",
                "bf16") +
          R"({"op": "attention", "query": "q", "key": "k", "value": "v", "out": "y"},)",
      R"("n", "q")", {{{"L", 2}}, {{"L", 150}}});
}

TEST_P(Fusion, SharesSinesAmongTheHeadsOfPackedQueries) {
  const std::string inputs = "x f16 T,136; k f16 T,1,32; v f16 T,1,32; cu i32 3 i0 * T // 2";
  const std::string nodes = mapOf("q", "T,4,32",
                                  "a = i0 * 0.9 ** (i2 // 2); x[i0, 8 + i1 * 32 + i2] * cos(a) + x[i0, 8 + "
                                  "i1 * 32 + (i2 ^ 1)] * sin(a)",
                                  "f16") +
                            attentionOf(field("cu_seqlens_q", "cu") + field("cu_seqlens_kv", "cu"));
  const Graph fused = graphOf(inputs, nodes, outAndLse);
  const TensorMap tensors = inputsFor(fused, {{"T", 80}});
  Work fusedWork;
  Work apartWork;
  EXPECT_TRUE(
      sameBits(runCounted(fused, tensors, forwardOnly, fusedWork),
               runCounted(graphOf(inputs, nodes, R"("o", "lse", "q")"), tensors, forwardOnly, apartWork)));
  EXPECT_EQ(fusedWork.at("map").workgroups * 2, apartWork.at("map").workgroups);
}

TEST_P(Fusion, LeavesNoMapOutOfAPackedRowsTail) {
  const Graph graph =
      graphOf("q f16 T,2,16; k f16 T,1,16; v f16 T,1,16; gain f32 2,T; cu i32 3 min(i0 * 30, T)",
              attentionOf(field("cu_seqlens_q", "cu") + field("cu_seqlens_kv", "cu")) +
                  mapOf("y", "T,2,16", "o[i0, i1, i2] * gain[i1, i0] + lse[i1, i0] + i2", "f16"),
              R"("y")");
  EXPECT_TRUE(runsLikeEager(graph, inputsFor(graph, {{"T", 70}}), forwardOnly));
}

TEST_P(Fusion, TakesOnlyTrueReshapesForViewsAndGathers) {
  // Views, inverse views, and near misses: out of range, wrapping, overlapping, with gaps, and repeating.
  const std::vector<std::pair<std::string, std::string>> maps{{"N,3,4", "x[i0, i1 * 4 + i2]"},
                                                              {"N,3,4", "x[i0, 11 - i1 * 4 - i2]"},
                                                              {"N,3,4", "x[i0, i1 * 4 + i2 + 1]"},
                                                              {"N,3,4", "x[i0, i1 * 4 + i2 - 1]"},
                                                              {"N,3,4", "x[i0, i1 * 2 + i2]"},
                                                              {"2,N,3", "x[i1, 1 + i0 * 6 + i2 * 2]"},
                                                              {"N,N,12", "x[i1, i2]"},
                                                              {"N,12", "x[i0, i1 % 4 * 3 + i1 // 4]"},
                                                              {"N,24", "x[i0, i1 // 2]"},
                                                              {"N,12", "x[i0, i1 - i1 // 5 * 5]"},
                                                              {"N,12", "c[i1 // 4, i0, i1 % 4]"},
                                                              {"N,12", "c[i1 % 3, i0, i1 // 3]"},
                                                              {"N,8", "c[i1 // 4, i0, i1 % 4]"},
                                                              {"N,12", "c[i1 // 4, i0, i1 % 2]"},
                                                              {"4,12", "x[i0, i1]"}};
  std::string nodes;
  std::string outputs;
  for (size_t i = 0; i < maps.size(); ++i) {
    // Each has a `c` of its own to move, and two readers, so that it is not computed in one of them.
    const auto& [shape, expr] = maps[i];
    const std::string name = fmt::format("m{}", i);
    const std::string element = name + (std::ranges::count(shape, ',') == 1 ? "[i0, i1]" : "[i0, i1, i2]");
    const std::string source = fmt::format("c{}", i);
    nodes += mapOf(source, "3,N,4", fmt::format("x[i1, i0 * 4 + i2] + {}", i)) +
             mapOf(source + "_first", "", source + "[0, 0, 0]") +
             mapOf(name, shape, expr[0] == 'c' ? source + expr.substr(1) : expr) +
             mapOf(name + "_twice", shape, element + " * 2") + mapOf(name + "_less", shape, "-" + element);
    outputs += fmt::format(R"("{0}_twice", "{0}_less", "{1}_first",)", name, source);
  }
  const Graph graph = graphOf("x f32 N,12", nodes, outputs);
  const TensorMap inputs = inputsFor(graph, {{"N", 3}});
  const TensorMap results = run(graph, inputs, withGradients);
  EXPECT_TRUE(sameBits(runEager(graph, inputs, forwardOnly), results));
  EXPECT_TRUE(matchesEager(graph, inputs, withGradients, results));
}

} // namespace
} // namespace samebits
