#include "frontend/parse.h"
#include "runtime/binding.h"
#include "runtime/made_up.h"
#include "runtime/safetensors.h"
#include "tests/eager/graphs.h"
#include "tests/expect_error.h"

#include <cmath>
#include <unistd.h>

namespace samebits {
namespace {

std::string fileOf(const std::string& header, std::string_view data) {
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  return std::string(length.begin(), length.end()) + header + std::string(data);
}

TEST(Safetensors, ReadsWhatItWrites) {
  TensorMap tensors{{"empty", Tensor(DType::F32, {3, 0})},
                    {"a \"scalar\"\n", tensorOf(DType::I64, {}, {-7})}};
  for (const DType type : {DType::Bool, DType::BF16, DType::F16, DType::F32, DType::I32})
    tensors[std::string(nameOf(type))] = tensorOf(type, {1, 3}, {0, 1, -3});
  const std::filesystem::path path = fmt::format("{}samebits-{}.safetensors", testing::TempDir(), getpid());
  writeSafetensors(path, tensors);
  const TensorMap read = readSafetensors(path);
  std::filesystem::remove(path);
  ASSERT_EQ(read.size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    EXPECT_EQ(read.at(name).dtype(), tensor.dtype());
    EXPECT_EQ(read.at(name).shape(), tensor.shape());
    EXPECT_EQ(valuesOf(read.at(name)), valuesOf(tensor));
  }
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "No such file", [&] { readSafetensors(path); }));
}

TEST(Safetensors, DamageNamesTheTensor) {
  const auto entry = [](std::string_view dtype, std::string_view shape, std::string_view offsets) {
    return fileOf(
        fmt::format(R"({{"__metadata__":{{"a":"b"}},"t":{{"dtype":"{}","shape":{},"data_offsets":{}}},
                                  "u":{{"dtype":"BOOL","shape":[2],"data_offsets":[4,6]}}}})",
                    dtype, shape, offsets),
        "\x80\x3f\x20\xc0\x01\x07");
  };
  const TensorMap good = parseSafetensors(entry("BF16", "[2]", "[0,4]"), "f");
  EXPECT_EQ(valuesOf(good.at("t")), (std::vector{1, -2.5}));
  EXPECT_EQ(good.at("u").data()[1], std::byte{1});
  const std::vector<std::pair<std::string, std::string_view>> cases{
      {entry("U16", "[2]", "[0,4]"), "f: the tensor 't' has dtype 'U16'"},
      {entry("BF16", "[3]", "[0,4]"), "'t' has 4 bytes, but bf16 [3] takes 6"},
      {entry("BF16", "[4611686018427387904,4,2]", "[0,0]"), "'t' has 0 bytes"},
      {entry("BF16", "[-2]", "[0,4]"), "'t' has a damaged header entry"},
      {entry("BF16", "[2]", "[4,0]"), "'t' has a damaged header entry"},
      {entry("BF16", "[2]", "[6,10]"), "'t' ends at byte 10 of the data, but the file is truncated at 6"},
      {entry("BF16", "[2]", "[1,5]"), "'u' overlaps the tensor 't'"},
      {fileOf("{\"t\"", ""), "damaged safetensors header"},
      {"abc", "not a safetensors file"},
      {"PK\x03\x04 and so on", "torch.save"},
  };
  for (const auto& [bytes, message] : cases)
    EXPECT_TRUE(failsWith(ErrorKind::BadInput, message, [&] { parseSafetensors(bytes, "f"); })) << message;
}

TEST(Binding, ChecksWhatNamedSizesLeaveOpen) {
  const Graph graph = graphOf("q f32 B,H,L,4; k f32 Bk,Hk,M,4; v f32 Bk,Hk,N,4", attentionOf(""), R"("o")");
  const auto bind = [&](const std::vector<int64_t>& key, const std::vector<int64_t>& value,
                        const TensorMap& more = {}) {
    TensorMap tensors = more;
    tensors.insert({{"q", Tensor(DType::F32, {3, 6, 5, 4})},
                    {"k", Tensor(DType::F32, key)},
                    {"v", Tensor(DType::F32, value)}});
    return bindSizes(graph, viewsOf(tensors));
  };
  const auto refuses = [](std::string_view message, auto action) {
    return failsWith(ErrorKind::BadInput, message, action);
  };
  const std::vector<int64_t> good{1, 2, 7, 4};
  EXPECT_EQ(bind(good, good), (Sizes{3, 6, 5, 1, 2, 7, 7}));
  EXPECT_TRUE(refuses("must be 1 or equal", [&] { bind({2, 2, 7, 4}, {2, 2, 7, 4}); }));
  EXPECT_TRUE(refuses("is 4, but must divide", [&] { bind({3, 4, 7, 4}, {3, 4, 7, 4}); }));
  EXPECT_TRUE(refuses("is 0, but must divide", [&] { bind({3, 0, 7, 4}, {3, 0, 7, 4}); }));
  EXPECT_TRUE(refuses("the length of 'v' (axis 2) is 8", [&] { bind(good, {1, 2, 8, 4}); }));
  EXPECT_TRUE(refuses("the size Hk is, by axis 1 of 'k', 2", [&] { bind(good, {1, 3, 7, 4}); }));
  EXPECT_TRUE(refuses("'k' has shape [1, 2, 7], but the graph expects [Bk, Hk, M, 4]",
                      [&] { bind({1, 2, 7}, good); }));
  EXPECT_TRUE(refuses("'k' has dtype f16", [&] { bind(good, good, {{"k", Tensor(DType::F16, good)}}); }));
  EXPECT_TRUE(refuses("'o' has shape", [&] { bind(good, good, {{"o", Tensor(DType::F32, good)}}); }));
  EXPECT_TRUE(
      refuses("'grad_o' has shape", [&] { bind(good, good, {{"grad_o", Tensor(DType::F32, good)}}); }));
  EXPECT_TRUE(refuses("the input 'q' is missing", [&] { bindSizes(graph, ViewMap{}); }));
}

TEST(Binding, ChecksSequenceTables) {
  const Graph graph =
      graphOf("q f32 6,1,4; k f32 3,4,1,4; v f32 3,4,1,4; cu i32 3; table i32 2,2; lens i32 2",
              attentionOf(R"("cu_seqlens_q": "cu", "page_table": "table", "kv_lens": "lens")"), R"("o")");
  const TensorMap defaults = completeInputs(graph, {}, {});
  EXPECT_EQ(valuesOf(defaults.at("cu")), (std::vector<double>{0, 3, 6}));
  EXPECT_EQ(valuesOf(defaults.at("lens")), (std::vector<double>{8, 8}));
  const Tensor holed = tensorOf(DType::I32, {2, 2}, {2, -1, 0, 1});
  EXPECT_NO_THROW(completeInputs(graph, {{"table", holed}, {"lens", tensorOf(DType::I32, {2}, {4, 5})}}, {}));
  const std::vector<std::tuple<std::string, Tensor, std::string_view>> cases{
      {"cu", tensorOf(DType::I32, {3}, {1, 3, 6}), "must start at 0"},
      {"cu", tensorOf(DType::I32, {3}, {0, 7, 6}), "must never decrease"},
      {"cu", tensorOf(DType::I32, {3}, {0, 3, 7}), "must end at or before 6"},
      {"lens", tensorOf(DType::I32, {2}, {9, 0}), "entry 0 of the kv_lens 'lens' is 9"},
      {"lens", tensorOf(DType::I32, {2}, {0, -1}), "entry 1 of the kv_lens 'lens' is -1"},
      {"table", holed, "entry [0, 1] of the page_table 'table' is in use and is -1"},
  };
  for (const auto& [name, tensor, message] : cases)
    EXPECT_TRUE(
        failsWith(ErrorKind::BadInput, message, [&] { completeInputs(graph, {{name, tensor}}, {}); }));
}

const Graph& fillGraph() {
  static const Graph graph = parseGraph(R"({"version": 1, "inputs": {
      "late": {"dtype": "i64", "shape": ["N"], "fill": "early[i0] * 2 + N"},
      "early": {"dtype": "i32", "shape": ["N"], "fill": "i0 // 2"},
      "x": {"dtype": "f32", "shape": ["M"]}, "y": {"dtype": "f32", "shape": ["M"]}},
    "nodes": [{"op": "map", "out": "z", "dtype": "f32", "shape": ["M"], "expr": "x[i0]"}],
    "outputs": ["z"], "sizes": {"N": 3}})",
                                        "g.json");
  return graph;
}

TEST(MadeUpInputs, FollowGivenTensorsThenOverridesThenTheFile) {
  const auto late = [](const TensorMap& given, const MadeUpOptions& options) {
    return valuesOf(completeInputs(fillGraph(), given, options).at("late"));
  };
  const TensorMap given{{"early", tensorOf(DType::I32, {1}, {10})}};
  EXPECT_EQ(late({}, {{{"M", 1}}}), (std::vector<double>{3, 3, 5}));
  EXPECT_EQ(late({}, {{{"M", 1}, {"N", 2}}}), (std::vector<double>{2, 2}));
  EXPECT_EQ(late(given, {{{"M", 1}}}), (std::vector<double>{21}));
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "the size N was set to 2", [&] { late(given, {{{"N", 2}}}); }));
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "--size M=", [&] { late({}, {}); }));
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "no size 'm' (it has N, M); did you mean 'M'?",
                        [&] { late({}, {{{"m", 1}}}); }));
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "'x' with shape [1000000000000000] would take",
                        [&] { late({}, {{{"M", 1000000000000000}}}); }));
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "add a \"fill\"", [] {
    completeInputs(graphOf("t i32 3", mapOf("z", "", "t[0]"), R"("z")"), {}, {});
  }));
  EXPECT_EQ(describeUnusedTensors(fillGraph(), {{"erly", {}}, {"x", {}}, {"grad_z", {}}}),
            std::vector<std::string>{"the graph does not read the tensor 'erly'; did you mean 'early'?"});
}

TEST(MadeUpInputs, NoiseIsNormalAndSeeded) {
  const TensorMap inputs = completeInputs(fillGraph(), {}, {{{"M", 100001}}, 5, true});
  const std::vector<double> x = valuesOf(inputs.at("x"));
  for (const auto& [power, moment] : {std::pair{1, 0}, {2, 1}, {3, 0}, {4, 3}}) {
    double sum = 0;
    for (const double value : x)
      sum += std::pow(value, power);
    EXPECT_NEAR(sum / 100001, moment, 0.03 * power);
  }
  EXPECT_NE(x, valuesOf(inputs.at("y")));
  EXPECT_NE(x, valuesOf(inputs.at("grad_z")));
  const auto first = [](uint64_t seed) { return completeInputs(fillGraph(), {}, {{{"M", 1}}, seed}); };
  EXPECT_EQ(first(5).at("x").get(0), x[0]);
  EXPECT_NE(first(6).at("x").get(0), x[0]);
  EXPECT_FALSE(first(5).contains("grad_z"));
  // Replaying a report needs the same inputs on every machine and in every release.
  EXPECT_NEAR(x[100000], -0.151748, 1e-6);
}

} // namespace
} // namespace samebits
