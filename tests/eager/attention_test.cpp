#include "runtime/binding.h"
#include "runtime/eager/compare.h"
#include "runtime/made_up.h"
#include "tests/eager/graphs.h"
#include "tests/expect_error.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace samebits {
namespace {

const std::string both = R"("o", "lse")";

TensorMap inputsOf(const Graph& graph) {
  return completeInputs(graph, {}, {.gradients = true});
}

bool haveSameBits(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && std::memcmp(a.data(), b.data(), a.byteCount()) == 0;
}

Tensor slice(const Tensor& tensor, int axis, int64_t first, int64_t count) {
  TensorView view = tensor.view();
  view.data = tensor.data() + first * view.strides[axis] * bytesOf(view.dtype);
  view.shape[axis] = count;
  Tensor copy(view.dtype, view.shape);
  copyElements(view, copy.view());
  return copy;
}

void expectNear(const std::vector<double>& actual, const std::vector<double>& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i)
    ASSERT_NEAR(actual[i], expected[i], tolerance) << "element " << i;
}

TEST(Attention, EqualsItsDefinitionWrittenWithMaps) {
  const std::string inputs = "q f32 2,4,200,3; k f32 2,2,140,3; v f32 2,2,140,5; sinks f32 4";
  const Graph fused =
      graphOf(inputs, attentionOf(R"("sinks": "sinks", "score_mod": "score * (1 + b) + kv_idx * 0.05 * h",
                                                     "mask_mod": "q_idx + kv_len - q_len >= kv_idx")"),
              both);
  const Graph spelled = graphOf(
      inputs,
      mapOf("e", "2,4,200,140",
            "s = sum(q[i0, i1, i2, d] * k[i0, i1 // 2, i3, d] for d in range(3)) / sqrt(3);"
            "exp(s * (1 + i0) + i3 * 0.05 * i1) if i2 - 60 >= i3 else 0") +
          mapOf("lse", "2,4,200", "log(exp(sinks[i1]) + sum(e[i0, i1, i2, j] for j in range(140)))") +
          mapOf("o", "2,4,200,5",
                "sum(e[i0, i1, i2, j] * v[i0, i1 // 2, j, i3] for j in range(140)) / exp(lse[i0, i1, i2])"),
      both);
  const TensorMap tensors = inputsOf(fused);
  const UnroundedResults exact = runEagerUnrounded(fused, tensors, true);
  const TensorMap fast = runEager(fused, tensors, true);
  for (const auto& [name, expected] : runEagerUnrounded(spelled, tensors, true)) {
    SCOPED_TRACE(name);
    expectNear(exact.at(name), expected, 1e-11);
    expectNear(valuesOf(fast.at(name)), expected, 5e-5);
  }
}

TEST(Attention, BitsDoNotDependOnThreadsBatchOrChunks) {
  const Graph graph = graphOf("q f32 B,2,L,20; k f32 B,1,M,20; v f32 B,1,M,9; table f32 8",
                              attentionOf(R"("score_mod": "score * 9 + table[kv_idx % 8]",
                                             "mask_mod": "0 <= q_idx + kv_len - q_len - kv_idx < 200")"),
                              both);
  const TensorMap inputs = completeInputs(graph, {}, {{{"B", 3}, {"L", 450}, {"M", 450}}, 0, true});
  const TensorMap whole = runEager(graph, inputs, true, {.threads = 1});
  for (const auto& [name, tensor] : runEager(graph, inputs, true, {.threads = 5}))
    EXPECT_TRUE(haveSameBits(tensor, whole.at(name))) << name;

  TensorMap one = inputs;
  for (const std::string name : {"q", "k", "v", "grad_o", "grad_lse"})
    one[name] = slice(inputs.at(name), 0, 1, 1);
  for (const auto& [name, tensor] : runEager(graph, one, true))
    EXPECT_TRUE(name == "grad_table" || haveSameBits(tensor, slice(whole.at(name), 0, 1, 1))) << name;

  for (const auto& [first, count] : {std::pair{0, 1}, {37, 250}, {449, 1}}) {
    TensorMap chunk = inputs;
    for (const std::string name : {"q", "grad_o", "grad_lse"})
      chunk[name] = slice(inputs.at(name), 2, first, count);
    for (const std::string name : {"k", "v"})
      chunk[name] = slice(inputs.at(name), 2, 0, first + count);
    const TensorMap results = runEager(graph, chunk, true);
    for (const std::string name : {"o", "lse", "grad_q"})
      EXPECT_TRUE(haveSameBits(results.at(name), slice(whole.at(name), 2, first, count))) << name << first;
  }
}

TEST(Attention, PackedAndPagedKeysGiveTheBitsOfDenseOnes) {
  const std::string inputs =
      "dq f32 2,2,5,4; dk f32 2,1,150,4; dv f32 2,1,150,4; cq i32 3 i0 * 5; ck i32 3 i0 * 150;"
      "table i32 2,30 (21 - i1) * 2 + i0 if i1 < 22 else -1; lens i32 2 150";
  const auto run = [&](const std::string& keyShape, const std::string& element, const std::string& keys) {
    const Graph graph =
        graphOf(inputs,
                mapOf("q", "10,2,4", "dq[i0 // 5, i1, i0 % 5, i2]") +
                    mapOf("k", keyShape, fmt::format(fmt::runtime(element), "dk")) +
                    mapOf("v", keyShape, fmt::format(fmt::runtime(element), "dv")) +
                    attentionOf(R"("cu_seqlens_q": "cq", )" + keys) +
                    R"({"op": "attention", "query": "dq", "key": "dk", "value": "dv", "out": "dense"},)" +
                    mapOf("unpacked", "2,2,5,4", "o[i0 * 5 + i2, i1, i3]"),
                R"("dense", "unpacked")");
    const TensorMap results = runEager(graph, inputsOf(graph), false);
    EXPECT_TRUE(haveSameBits(results.at("dense"), results.at("unpacked"))) << keys;
    return graph;
  };
  run("300,1,4", "{}[i0 // 150, 0, i0 % 150, i2]", R"("cu_seqlens_kv": "ck")");
  const Graph paged =
      run("44,7,1,4", "slot = (21 - i0 // 2) * 7 + i1; {}[i0 % 2, 0, slot, i3] if slot < 150 else log(-1)",
          R"("page_table": "table", "kv_lens": "lens")");
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "paged attention is forward only",
                        [&] { runEager(paged, inputsOf(paged), true); }));
}

TEST(Attention, BitsDoNotDependOnWhatPrecedesADocument) {
  const auto graphWith = [](const std::string& length, const std::string& keys) {
    return graphOf(fmt::format("q f32 1,2,{0},8; k f32 1,1,{0},8; v f32 1,1,{0},8", length),
                   attentionOf(keys), both);
  };
  const auto fromDocument = [](const TensorMap& tensors) {
    TensorMap part;
    for (const auto& [name, tensor] : tensors)
      part[name] = slice(tensor, 2, 17, 300);
    return part;
  };
  const Graph alone = graphWith("300", R"("mask_mod": "q_idx >= kv_idx")");
  const auto agrees = [&](const std::string& keys) {
    const Graph behind = graphWith("317", keys);
    const TensorMap inputs = inputsOf(behind);
    const TensorMap expected = runEager(alone, fromDocument(inputs), true);
    return std::ranges::all_of(fromDocument(runEager(behind, inputs, true)), [&](const auto& each) {
      return haveSameBits(each.second, expected.at(each.first));
    });
  };
  EXPECT_TRUE(agrees(R"("mask_mod": "q_idx >= kv_idx and kv_idx >= 17", "origin": "17")"));
  EXPECT_TRUE(agrees(R"("mask_mod": "q_idx >= kv_idx and (q_idx + 483) // 500 == (kv_idx + 483) // 500")"));
  EXPECT_FALSE(agrees(R"("mask_mod": "q_idx >= kv_idx and kv_idx >= 17", "origin": "0")"));
}

TEST(Attention, BitsDoNotDependOnKeysThatAWindowHasDropped) {
  const std::string window = R"("mask_mod": "0 <= q_pos - kv_idx < 200",)";
  const Graph whole = graphOf("q f32 1,1,2,8; k f32 1,1,300,8; v f32 1,1,300,8", attentionOf(window), both);
  const Graph rest = graphOf("q f32 1,1,2,8; k f32 1,1,263,8; v f32 1,1,263,8",
                             attentionOf(window + R"("origin": "-37")"), both);
  TensorMap inputs = inputsOf(whole);
  const TensorMap expected = runEager(whole, inputs, true);
  for (const char* name : {"k", "v"})
    inputs[name] = slice(inputs[name], 2, 37, 263);
  const TensorMap results = runEager(rest, inputs, true);
  for (const char* name : {"o", "lse", "grad_q"})
    EXPECT_TRUE(haveSameBits(results.at(name), expected.at(name))) << name;
}

TEST(Attention, MaskedPositionsAddNothingEvenNaN) {
  const auto run = [](const std::string& maskedValue) {
    const std::string fill = " sin(i2 + i3) if i2 < 7 else " + maskedValue;
    const Graph graph = graphOf(
        "q f32 1,1,4,3; k f32 1,1,9,3" + fill + "; v f32 1,1,9,3" + fill,
        attentionOf(R"x("score_mod": "score * sqrt(6 - kv_idx)", "mask_mod": "kv_idx < 7 and q_idx > 0")x"),
        both);
    return runEager(graph, inputsOf(graph), true);
  };
  const TensorMap clean = run("1");
  for (const auto& [name, tensor] : run("log(-1)")) {
    EXPECT_EQ(valuesOf(tensor), valuesOf(clean.at(name))) << name;
    if (name == "o" || name == "lse" || name == "grad_q")
      EXPECT_EQ(tensor.get(0), name == "lse" ? -INFINITY : 0) << name;
  }
}

TEST(Attention, ScoresNearTheLowestFloatStillShareOneRow) {
  for (const std::string lowest : {"-1e30", "-3.4028234e38"}) {
    const Graph graph = graphOf("q f32 1,1,1,2; k f32 1,1,256,2; v f32 1,1,256,1 i2",
                                attentionOf(R"("score_mod": "score + )" + lowest + '"'), both);
    const TensorMap inputs = inputsOf(graph);
    const TensorMap results = runEager(graph, inputs, true);
    EXPECT_EQ(results.at("o").get(0), 127.5);
    EXPECT_EQ(results.at("lse").get(0), std::stof(lowest));
    EXPECT_EQ(results.at("grad_v").get(200), inputs.at("grad_o").get(0) / 256);
  }
}

TEST(Attention, AnySizeMayBeZero) {
  const Graph graph = graphOf("q f16 B,H,L,3; k f16 B,H,M,3; v f16 B,H,M,3", attentionOf(""), both);
  for (const std::string zero : {"B", "H", "L", "M"}) {
    MadeUpOptions options{{{"B", 2}, {"H", 2}, {"L", 2}, {"M", 2}}, 0, true};
    options.sizes[zero] = 0;
    for (const auto& [name, tensor] : runEager(graph, completeInputs(graph, {}, options), true))
      EXPECT_EQ(valuesOf(tensor), std::vector<double>(tensor.elementCount(), name == "lse" ? -INFINITY : 0))
          << name << zero;
  }
}

TEST(Eager, TakesStridedViewsAndOverwritesOldContents) {
  const Graph graph = loadGraph(SAMEBITS_SOURCE_DIR "/examples/llama_block.json");
  const Graph plain = loadGraph(SAMEBITS_SOURCE_DIR "/examples/relative_bias.json");
  for (const Graph* each : {&graph, &plain}) {
    const TensorMap inputs = completeInputs(*each, {}, {{{"S", 21}}, 0, true});
    TensorMap tensors = runEager(*each, inputs, true);
    tensors.insert(inputs.begin(), inputs.end());
    TensorMap storage;
    ViewMap views;
    for (const auto& [name, tensor] : tensors) {
      const Tensor reversed(tensor.dtype(), {tensor.shape().rbegin(), tensor.shape().rend()});
      std::memset(reversed.data(), 0xff, reversed.byteCount());
      storage[name] = reversed;
      views[name] = {reversed.data(),
                     tensor.dtype(),
                     tensor.shape(),
                     {reversed.view().strides.rbegin(), reversed.view().strides.rend()}};
      if (inputs.contains(name))
        copyElements(tensor.view(), views[name]);
    }
    runEagerForward(*each, views);
    runEagerBackward(*each, views);
    for (const auto& [name, tensor] : tensors) {
      const Tensor gathered(tensor.dtype(), tensor.shape());
      copyElements(views.at(name), gathered.view());
      EXPECT_TRUE(haveSameBits(gathered, tensor)) << name;
    }
  }
}

TEST(Eager, ReportsProgressAndCanBeStopped) {
  const Graph graph = loadGraph(SAMEBITS_SOURCE_DIR "/examples/merge_by_lse.json");
  std::vector<double> fractions;
  runEager(graph, inputsOf(graph), true,
           {.threads = 1, .progress = [&](double done) { fractions.push_back(done); }});
  EXPECT_TRUE(std::ranges::is_sorted(fractions));
  EXPECT_DOUBLE_EQ(fractions.back(), 1);
  const EagerOptions stops{.threads = 1, .progress = [](double) { fail(ErrorKind::Internal, "stopped"); }};
  EXPECT_TRUE(
      failsWith(ErrorKind::Internal, "stopped", [&] { runEager(graph, inputsOf(graph), false, stops); }));
}

TEST(Eager, EveryExampleRunsWithoutWarningsAndWithinItsBound) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(SAMEBITS_SOURCE_DIR "/examples")) {
    if (entry.path().extension() != ".json")
      continue;
    SCOPED_TRACE(entry.path());
    const Graph graph = loadGraph(entry.path());
    const TensorMap inputs = inputsOf(graph);
    const auto reference = computeReference(graph, inputs, true,
                                            {.warn = [](const std::string& text) { ADD_FAILURE() << text; }});
    for (const Comparison& comparison : compareResults(reference, runEager(graph, inputs, true)))
      EXPECT_TRUE(comparison.passed) << describe(comparison);
    ++count;
  }
  EXPECT_GE(count, 14);
}

} // namespace
} // namespace samebits
