#include "runtime/launch/bundle.h"

#include "support/checksum.h"
#include "support/targets.h"

#include <map>
#include <nlohmann/json.hpp>

namespace samebits::inline runtime {

using Json = nlohmann::json;

// NOLINTBEGIN(readability-identifier-naming): the JSON library chooses these names.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PlanTensor, tensor, isGradient)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Launch, kernel, grid, arguments)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MappedMatrix, address, rows, columns, pitch, boxRows)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Requirement, condition, message)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Kernel, symbol, module, threads, dynamicSharedBytes, startsEarly)

static const std::map<std::string, PlanValue::Op>& opsByName() {
  using enum PlanValue::Op;
  static const std::map<std::string, PlanValue::Op> ops{{"constant", Constant},
                                                        {"size", Size},
                                                        {"address", Address},
                                                        {"stride", Stride},
                                                        {"workspace", Workspace},
                                                        {"saved", Saved},
                                                        {"element", Element},
                                                        {"product", Product},
                                                        {"quotient", Quotient},
                                                        {"error_word", ErrorWord},
                                                        {"error_code", ErrorCode},
                                                        {"may_fault", MayFault},
                                                        {"tensor_map", PlanValue::Op::TensorMap},
                                                        {"add", Add},
                                                        {"sub", Sub},
                                                        {"mul", Mul},
                                                        {"div", Div},
                                                        {"rem", Rem},
                                                        {"min", Min},
                                                        {"max", Max},
                                                        {"and", And},
                                                        {"or", Or},
                                                        {"equal", Equal},
                                                        {"less", Less},
                                                        {"select", Select}};
  return ops;
}

static void to_json(Json& json, const PlanValue& value) {
  const auto named = std::ranges::find(opsByName(), value.op, [](const auto& entry) { return entry.second; });
  json = {named->first, value.a, value.b, value.c};
}

static void from_json(const Json& json, PlanValue& value) {
  const auto found = opsByName().find(json.at(0));
  if (found == opsByName().end())
    fail(ErrorKind::BadInput, "the manifest is damaged: its plan has an unknown operation");
  value = {found->second, json.at(1), json.at(2), json.at(3)};
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Plan, tensors, values, tensorMaps, requirements, errors, launches,
                                   workspaceBytes, savedBytes)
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

/// Version 1 numbered the operations of a plan, and had no errors, tensor maps or early starts.
void migrateFromVersion1(Json& program) {
  for (Json& kernel : program.at("kernels"))
    kernel["startsEarly"] = false;
  const Json names{"constant", "size", "address", "stride", "workspace", "saved", "add",   "sub",  "mul",
                   "div",      "rem",  "min",     "max",    "and",       "or",    "equal", "less", "select"};
  for (const char* direction : {"forward", "backward"}) {
    for (const char* list : {"errors", "tensorMaps"})
      program.at(direction)[list] = Json::array();
    for (Json& value : program.at(direction).at("values"))
      value.at(0) = names.at(value.at(0).get<size_t>());
  }
}

Bundle readManifest(std::string_view text,
                    const std::function<std::string(size_t, const std::string&)>& readObject) {
  Json manifest = parseStrictly(text);
  if (!manifest.is_object() || manifest["format"] != formatName)
    fail(ErrorKind::BadInput, "this is not the manifest of a samebits bundle");
  const Json version = manifest.at("version");
  if (!version.is_number() || version < 1 || version > bundleVersion)
    fail(ErrorKind::BadInput,
         "the bundle has version {:.20}, and this samebits reads versions up to {}; compile it again",
         version.dump(), bundleVersion);
  const std::string checksum = manifest.at("checksum");
  manifest.erase("checksum");
  if (checksumOf(print(manifest)) != checksum)
    fail(ErrorKind::BadInput, "the manifest is damaged: it does not match its checksum");
  if (version == 1)
    migrateFromVersion1(manifest.at("program"));

  auto compiled = std::make_shared<CompiledProgram>(CompiledProgram{.program = manifest.at("program"),
                                                                    .toolchain = manifest.at("toolchain"),
                                                                    .numerics = manifest.at("numerics")});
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
                {"numerics", compiled.numerics},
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

} // namespace samebits::inline runtime
