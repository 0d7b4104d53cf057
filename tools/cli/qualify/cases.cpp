#include "tools/cli/qualify/cases.h"

#include "frontend/parse.h"

#include <algorithm>

namespace samebits::cli {
namespace {

constexpr std::string_view causal = R"(, "mask_mod": "q_idx >= kv_idx")";
constexpr std::string_view causalAtTheEnd = R"(, "mask_mod": "q_idx + kv_len - q_len >= kv_idx")";

/// One attention node. `inputs` and `fields` are more members of JSON objects, each after a comma.
struct AttentionText {
  std::string_view dtype = "bf16";
  std::string_view queries = R"(["B", 4, "S", 128])";
  std::string_view keys = R"(["B", 2, "S", 128])";
  std::string inputs;
  std::string fields;
  std::string sizes;
  bool grad = true;

  QualifyCase named(std::string name) const {
    const auto tensor = [&](std::string_view shape) {
      return fmt::format(R"({{"dtype": "{}", "shape": {}, "grad": {}}})", dtype, shape, grad);
    };
    return {std::move(name),
            fmt::format(R"({{"version": 1, "inputs": {{"q": {0}, "k": {1}, "v": {1}{2}}},
  "nodes": [{{"op": "attention", "query": "q", "key": "k", "value": "v", "out": "o", "lse": "lse"{3}}}],
  "outputs": ["o", "lse"], "sizes": {{{4}}}}})",
                        tensor(queries), tensor(keys), inputs, fields, sizes),
            grad};
  }
};

std::string denseSizes(int64_t batch, int64_t length) {
  return fmt::format(R"("B": {}, "S": {})", batch, length);
}

/// Projections, a gate and a residual around attention.
QualifyCase blockCase(int64_t length) {
  return {"block", R"json({"version": 1, "inputs": {
    "x": {"dtype": "bf16", "shape": ["B", "S", 128], "grad": true},
    "w": {"dtype": "bf16", "shape": [128, 128], "grad": true, "fill": "((i0 * 131 + i1) ** 2 % 509 - 254) / 1700"}},
  "nodes": [
    {"op": "linear", "input": "x", "weight": "w", "out": "p"},
    {"op": "map", "out": "heads", "dtype": "bf16", "shape": ["B", 2, "S", 64], "expr": "p[i0, i2, i1 * 64 + i3]"},
    {"op": "attention", "query": "heads", "key": "heads", "value": "heads", "out": "o", "mask_mod": "q_idx > kv_idx"},
    {"op": "map", "out": "y", "dtype": "bf16", "shape": ["B", "S", 128],
     "expr": "x[i0, i1, i2] + o[i0, i2 // 64, i1, i2 % 64] * sigmoid(p[i0, i1, i2])"}],
  "outputs": ["y"], "sizes": {)json" +
                       denseSizes(2, length) + "}}"};
}

} // namespace

Graph QualifyCase::graph() const {
  return parseGraph(text, name);
}

TensorMap QualifyCase::inputs() const {
  return completeInputs(graph(), {}, {.gradients = grad});
}

std::vector<QualifyCase> checkedCases(int64_t length) {
  const std::string longer = denseSizes(2, std::min<int64_t>(length, 2300));
  const std::string shorter = denseSizes(2, std::min<int64_t>(length, 700));
  const int64_t pages = (std::min<int64_t>(length, 4500) + 15) / 16;
  return {
      AttentionText{.fields = std::string(causal), .sizes = longer}.named("causal"),
      AttentionText{.dtype = "f16",
                    .queries = R"(["B", 4, "S", 64])",
                    .keys = R"(["B", 2, "S", 64])",
                    .inputs = R"(, "sinks": {"dtype": "f32", "shape": [4], "grad": true})",
                    .fields = R"(, "sinks": "sinks", "mask_mod": "0 <= q_idx - kv_idx < 300")",
                    .sizes = longer}
          .named("window"),
      AttentionText{.inputs =
                        R"(, "doc": {"dtype": "i32", "shape": ["B", "S"], "fill": "i1 * (3 + i0) // S"})",
                    .fields = R"json(, "score_mod": "20 * tanh(score / 20) + exp2(-h - 4) * (kv_idx - q_idx)",
                                  "mask_mod": "q_idx >= kv_idx and doc[b, q_idx] == doc[b, kv_idx]")json",
                    .sizes = shorter}
          .named("mods"),
      AttentionText{.queries = R"(["S", 4, 256])",
                    .keys = R"(["S", 2, 256])",
                    .inputs = R"(, "starts": {"dtype": "i32", "shape": [5], "fill": "S * i0 ** 2 // 16"})",
                    .fields =
                        fmt::format(R"(, "cu_seqlens_q": "starts", "cu_seqlens_kv": "starts"{})", causal),
                    .sizes = fmt::format(R"("S": {})", std::min<int64_t>(length, 1500))}
          .named("packed"),
      AttentionText{.queries = R"([3, 8, 1, 128])",
                    .keys = R"(["Pages", 16, 2, 128])",
                    .inputs = R"json(, "table": {"dtype": "i32", "shape": [3, "P"], "fill": "i1 * 3 + i0"},
                                  "lens": {"dtype": "i32", "shape": [3], "fill": "P * 16 // (i0 + 1) - i0"})json",
                    .fields = fmt::format(R"(, "page_table": "table", "kv_lens": "lens"{})", causalAtTheEnd),
                    .sizes = fmt::format(R"("P": {}, "Pages": {})", pages, 3 * pages),
                    .grad = false}
          .named("paged"),
      AttentionText{
          .dtype = "f32", .queries = R"(["B", 2, "S", 40])", .keys = R"(["B", 2, "S", 40])", .sizes = shorter}
          .named("f32"),
      blockCase(std::min<int64_t>(length, 700))};
}

std::vector<QualifyCase> timedCases(int64_t length) {
  constexpr std::string_view keys = R"(["B", 8, "S", 128])";
  const int64_t prefill = std::min<int64_t>(length, 8192);
  const auto timed = [&](const char* name, std::string_view mask, double share) {
    QualifyCase each = AttentionText{.queries = R"(["B", 64, "S", 128])",
                                     .keys = keys,
                                     .fields = std::string(mask),
                                     .sizes = denseSizes(2, prefill)}
                           .named(name);
    each.flop = share * static_cast<double>(prefill * prefill * 2 * 64 * 128 * 4);
    return each;
  };
  const int64_t cached = std::min<int64_t>(length, 32768);
  QualifyCase decoding =
      AttentionText{
          .queries = R"(["B", 64, 1, 128])", .keys = keys, .sizes = denseSizes(4, cached), .grad = false}
          .named("decoding");
  decoding.bytes = static_cast<double>(cached * 4 * 8 * 128 * 2 * 2);
  return {timed("causal", causal, 0.5), timed("full", "", 1), decoding};
}

QualifyCase loadCase(int64_t length) {
  length = std::min<int64_t>(length, 4096);
  return AttentionText{.queries = R"(["B", 8, "S", 128])",
                       .keys = R"(["B", 1, "S", 128])",
                       .fields = std::string(causal),
                       .sizes = denseSizes(std::max<int64_t>(length / 256, 1), length),
                       .grad = false}
      .named("load");
}

} // namespace samebits::cli
