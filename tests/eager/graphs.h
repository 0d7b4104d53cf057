#pragma once

#include "frontend/parse.h"
#include "runtime/tensor.h"

#include <cctype>
#include <sstream>

/// Shorthand for the small graphs and tensors of tests.
namespace samebits {

/// "B,4" becomes ["B",4].
inline std::string shapeJson(const std::string& extents) {
  std::istringstream stream(extents);
  std::string json;
  for (std::string extent; std::getline(stream, extent, ',');)
    json += (json.empty() ? "" : ",") + (std::isdigit(extent[0]) ? extent : '"' + extent + '"');
  return '[' + json + ']';
}

/// `inputs` reads "x f32 B,4; t i32 3 i0 * 2": a name, a type, a shape and perhaps a fill. Floats but fp8
/// want gradients.
inline Graph graphOf(const std::string& inputs, const std::string& nodes, const std::string& outputs) {
  std::istringstream list(inputs);
  std::string json;
  for (std::string input; std::getline(list, input, ';');) {
    std::string name, type, shape, fill;
    std::getline(std::istringstream(input) >> name >> type >> shape, fill);
    json += fmt::format(R"("{}": {{"dtype": "{}", "shape": {}, "grad": {}, "fill": {}}},)", name, type,
                        shapeJson(shape), type.starts_with('f') || type == "bf16",
                        fill.empty() ? "null" : '"' + fill + '"');
  }
  return parseGraph(fmt::format(R"({{"version": 1, "inputs": {{{}}}, "nodes": [{}], "outputs": [{}]}})", json,
                                nodes, outputs),
                    "g.json");
}

/// From q, k and v to o and lse. Nodes end in a comma, so that they can be joined.
inline std::string attentionOf(const std::string& moreKeys) {
  return R"({"op": "attention", "query": "q", "key": "k", "value": "v", "out": "o", "lse": "lse", )" +
         moreKeys + "},";
}

inline std::string mapOf(const std::string& out, const std::string& shape, const std::string& expr,
                         const std::string& type = "f32") {
  return fmt::format(R"({{"op": "map", "out": "{}", "dtype": "{}", "shape": {}, "expr": "{}"}},)", out, type,
                     shapeJson(shape), expr);
}

inline Tensor tensorOf(DType type, const std::vector<int64_t>& shape, const std::vector<double>& values) {
  Tensor tensor(type, shape);
  for (int64_t i = 0; i < tensor.elementCount(); ++i)
    tensor.set(i, values.at(i));
  return tensor;
}

inline std::vector<double> valuesOf(const Tensor& tensor) {
  std::vector<double> values(tensor.elementCount());
  for (int64_t i = 0; i < tensor.elementCount(); ++i)
    values[i] = tensor.get(i);
  return values;
}

} // namespace samebits
