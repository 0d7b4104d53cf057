#include "fuzz/draft.h"

#include "frontend/json.h"

namespace samebits::fuzz {
namespace {

Tensor allocate(const Operand& operand) {
  std::vector<int64_t> shape;
  for (const Extent& extent : operand.shape)
    shape.push_back(extent.value);
  return {operand.dtype, shape};
}

} // namespace

std::string toJson(const Shape& shape) {
  std::vector<std::string> extents;
  for (const Extent& extent : shape)
    extents.push_back(extent.name.empty() ? extent.text() : toJsonString(extent.name));
  return "[" + join(extents, ", ") + "]";
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts)
    text.append(&part == parts.data() ? "" : separator).append(part);
  return text;
}

int64_t drawLength(Random& random) {
  const double kind = random.uniform();
  if (kind < 0.03)
    return 0;
  if (kind < 0.2)
    return 1 + random.below(4);
  if (kind < 0.5)
    return (int64_t{16} << random.below(5)) + random.below(3) - 1;
  return 1 + random.below(kind < 0.9 ? 100 : 300);
}

Tensor& Draft::addInput(const Operand& input, double gain, bool mayLearn) {
  if (tensors.contains(input.name))
    return tensors.at(input.name);
  const bool wantsGrad = grad && mayLearn && isFloat(input.dtype) && !isFp8(input.dtype) &&
                         choices.chance(input.name + ".grad", 0.85);
  inputs.push_back(fmt::format(R"("{}": {{"dtype": "{}", "shape": {}{}}})", input.name, nameOf(input.dtype),
                               toJson(input.shape), wantsGrad ? R"(, "grad": true)" : ""));
  for (const Extent& extent : input.shape)
    if (!extent.name.empty())
      sizes[extent.name] = extent.value;
  Tensor& tensor = tensors[input.name] = allocate(input);
  if (isFloat(input.dtype)) {
    fillWithNoise(tensor, choices.dataSeed(), input.name);
    for (int64_t i = 0, count = tensor.elementCount(); gain != 1 && i < count; ++i)
      tensor.set(i, tensor.get(i) * gain);
  }
  return tensor;
}

void Draft::addTable(const Operand& input, const std::function<int64_t(int64_t)>& entry) {
  Tensor& table = addInput(input);
  for (int64_t i = 0, count = table.elementCount(); i < count; ++i)
    table.set(i, static_cast<double>(entry(i)));
}

void Draft::declareSizes(const Shape& shape) {
  for (const Extent& extent : shape)
    if (!extent.name.empty() && !sizes.contains(extent.name))
      addInput({"has_" + extent.name, DType::Bool, {extent}});
}

std::string Draft::shortName(char letter, const std::string& path) {
  for (Random random(0, path);;) {
    std::string name = fmt::format("{}_{:02x}", letter, random.below(256));
    if (pathsByName.try_emplace(name, path).first->second == path)
      return name;
  }
}

void Draft::addNode(std::string_view op, const Fields& fields) {
  std::string text = fmt::format(R"({{"op": "{}")", op);
  for (const auto& [key, value] : fields)
    text += fmt::format(",{}\"{}\": {}", value.size() > 20 ? "\n     " : " ", key, value);
  nodes.push_back(text + "}");
}

void Draft::addMap(const Operand& out, const std::string& expr) {
  declareSizes(out.shape);
  addNode("map", {{"out", toJsonString(out.name)},
                  {"dtype", toJsonString(nameOf(out.dtype))},
                  {"shape", toJson(out.shape)},
                  {"expr", toJsonString(expr)}});
}

void Draft::addOutput(const Operand& output) {
  outputs.push_back(toJsonString(output.name));
  const std::string name = "grad_" + output.name;
  if (!grad || !isFloat(output.dtype))
    return;
  tensors[name] = allocate(output);
  if (choices.chance("data." + name + ".given", 0.9))
    fillWithNoise(tensors[name], choices.dataSeed(), name);
}

Case Draft::finish(bool deterministic) {
  std::vector<std::string> sizeEntries;
  sizeEntries.reserve(sizes.size());
  for (const auto& [name, value] : sizes)
    sizeEntries.push_back(fmt::format(R"("{}": {})", name, value));
  return {.graphText =
              fmt::format("{{\n  \"version\": 1,\n  \"deterministic\": {},\n  \"inputs\": {{\n    {}\n  }},\n"
                          "  \"nodes\": [\n    {}\n  ],\n  \"outputs\": [{}],\n  \"sizes\": {{{}}}\n}}\n",
                          deterministic, join(inputs, ",\n    "), join(nodes, ",\n    "), join(outputs, ", "),
                          join(sizeEntries, ", ")),
          .inputs = std::move(tensors),
          .grad = grad};
}

} // namespace samebits::fuzz
