#include "runtime/launch/bundle.h"

#include "support/checksum.h"
#include "support/targets.h"

#include <nlohmann/json.hpp>

namespace samebits {

using Json = nlohmann::json;

// NOLINTBEGIN(readability-identifier-naming): the JSON library chooses these names.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PlanTensor, tensor, isGradient)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Launch, kernel, grid, arguments)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Requirement, condition, message)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Kernel, symbol, module, threads, dynamicSharedBytes)

static void to_json(Json& json, const PlanValue& value) {
  json = {static_cast<int>(value.op), value.a, value.b, value.c};
}

static void from_json(const Json& json, PlanValue& value) {
  value = {static_cast<PlanValue::Op>(json.at(0).get<uint8_t>()), json.at(1), json.at(2), json.at(3)};
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Plan, tensors, values, requirements, launches, workspaceBytes, savedBytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Program, target, deterministic, hasBackward, kernels, forward, backward)
// NOLINTEND(readability-identifier-naming)

namespace {

constexpr std::string_view formatName = "samebits-bundle";

/// One line for each key. A graph's comments may be in any encoding.
std::string print(const Json& manifest) {
  std::string text;
  for (const auto& item : manifest.items())
    text += fmt::format("{}\n  {}: {}", text.empty() ? "{" : ",", Json(item.key()).dump(),
                        item.value().dump(-1, ' ', false, Json::error_handler_t::replace));
  return text + "\n}\n";
}

/// Refuses deep nesting, which the library would recurse on, and fractions, which it would cast unchecked.
Json parseStrictly(std::string_view text) {
  Json manifest = Json::parse(text);
  std::vector<std::pair<const Json*, int>> pending{{&manifest, 0}};
  while (!pending.empty()) {
    const auto [value, depth] = pending.back();
    pending.pop_back();
    if (depth > 8 || value->is_number_float())
      fail(ErrorKind::BadInput, "the manifest is damaged");
    if (value->is_structured())
      for (const Json& child : *value)
        pending.emplace_back(&child, depth + 1);
  }
  return manifest;
}

Bundle readManifest(std::string_view text,
                    const std::function<std::string(size_t, const std::string&)>& readObject) {
  Json manifest = parseStrictly(text);
  if (!manifest.is_object() || manifest["format"] != formatName)
    fail(ErrorKind::BadInput, "this is not the manifest of a samebits bundle");
  if (manifest.at("version") != bundleVersion)
    fail(ErrorKind::BadInput,
         "the bundle has version {:.20}, and this samebits reads version {}; compile it again",
         manifest.at("version").dump(), bundleVersion);
  const std::string checksum = manifest.at("checksum");
  manifest.erase("checksum");
  if (checksumOf(print(manifest)) != checksum)
    fail(ErrorKind::BadInput, "the manifest is damaged: it does not match its checksum");

  auto compiled = std::make_shared<CompiledProgram>(
      CompiledProgram{.program = manifest.at("program"), .toolchain = manifest.at("toolchain")});
  for (const std::string& name : manifest.at("objects").get<std::vector<std::string>>()) {
    if (name.find_first_of({'/', '\0'}) != std::string::npos)
      fail(ErrorKind::BadInput, "the code object {} is not in the bundle's folder", quote(name));
    const size_t module = compiled->objects.size();
    compiled->objects.push_back(readObject(module, name));
    if (objectFileName(*compiled, module) != name)
      fail(ErrorKind::BadInput, "the code object {} is damaged: it does not match its checksum", quote(name));
  }
  return {.graphText = manifest.at("graph"), .compiled = std::move(compiled)};
}

} // namespace

std::string objectFileName(const CompiledProgram& compiled, size_t module) {
  return fmt::format("kernels{}-{:.16}.{}", module, checksumOf(compiled.objects[module]),
                     isAmdTarget(compiled.program.target) ? "co" : "cubin");
}

std::string printManifest(const Bundle& bundle) {
  const CompiledProgram& compiled = *bundle.compiled;
  Json manifest{{"format", formatName},
                {"version", bundleVersion},
                {"numerics", numericsVersion},
                {"target", compiled.program.target},
                {"toolchain", compiled.toolchain},
                {"graph", bundle.graphText},
                {"objects", Json::array()},
                {"program", compiled.program}};
  for (size_t module = 0; module < compiled.objects.size(); ++module)
    manifest["objects"].push_back(objectFileName(compiled, module));
  const std::string checksum = checksumOf(print(manifest));
  manifest["checksum"] = checksum;
  return print(manifest);
}

Bundle parseManifest(std::string_view text, std::string_view fileName,
                     const std::function<std::string(size_t, const std::string&)>& readObject) {
  try {
    return readManifest(text, readObject);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", fileName, error.what());
  } catch (const Json::exception& error) {
    fail(ErrorKind::BadInput, "{}: the manifest is damaged: {:.300}", fileName, error.what());
  }
}

} // namespace samebits
