// The builder writes a graph file's text, so that one parser checks every graph.

#include "api/boundary.h"
#include "api/graph.h"
#include "frontend/parse.h"
#include "support/spelling.h"

#include <nlohmann/json.hpp>

#include <charconv>
#include <sstream>

using Json = nlohmann::ordered_json;

// NOLINTNEXTLINE(readability-identifier-naming, bugprone-exception-escape): the C API names it.
struct samebits_builder {
  Json file{{"version", 1}, {"inputs", Json::object()}, {"nodes", Json::array()}, {"outputs", Json::array()}};
};

namespace samebits::inline api {
namespace {

/// The parts between separators, trimmed, without the empty ones.
std::vector<std::string> split(const char* text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  stream.imbue(std::locale::classic());
  for (std::string part; std::getline(stream >> std::ws, part, separator);)
    parts.push_back(part.erase(part.find_last_not_of(" \t\r\n") + 1));
  return parts;
}

Json shapeOf(const char* text) {
  Json shape = Json::array();
  for (const std::string& extent : split(notNull(text, "shape"), ',')) {
    int64_t literal = 0;
    const char* end = extent.data() + extent.size();
    const auto parsed = std::from_chars(extent.data(), end, literal);
    shape.push_back(parsed.ec == std::errc{} && parsed.ptr == end ? Json(literal) : Json(extent));
  }
  return shape;
}

Json expressionOf(const char* text) {
  const std::vector<std::string> lines = split(text, '\n');
  return lines.size() == 1 ? Json(lines[0]) : Json(lines);
}

Json nodeOf(std::initializer_list<std::pair<const char*, const char*>> fields) {
  Json node;
  for (const auto& [key, value] : fields)
    if (value)
      node[key] = value;
  return node;
}

/// A place for each line that `value` takes when it is printed with indentation.
void addPlaces(Places& places, const Json& value, const std::string& place) {
  places.push_back(place);
  if (!value.is_structured() || value.empty())
    return;
  for (const auto& [key, part] : value.items()) {
    const bool isExpression = key == "expr" || key.ends_with("_mod");
    if (isExpression && part.is_array() && !part.empty()) {
      places.push_back(fmt::format("{}, {}", place, key));
      for (const Json& line : part)
        places.push_back(fmt::format("{}, {}, in {}", place, key, quote(line.get<std::string>())));
      places.push_back(fmt::format("{}, {}", place, key));
    } else {
      addPlaces(places, part, value.is_object() ? fmt::format("{}, {}", place, key) : place);
    }
  }
  places.push_back(place);
}

Places placesIn(const Json& file) {
  const std::string whole(builtGraphName);
  Places places{whole};
  for (const auto& [section, list] : file.items()) {
    places.push_back(whole);
    if (!list.is_structured() || list.empty())
      continue;
    int number = 0;
    for (const auto& [name, part] : list.items())
      addPlaces(places, part,
                section == "inputs"  ? "the input " + quote(name)
                : section == "nodes" ? fmt::format("node {} ({} {})", ++number, part.value("op", ""),
                                                   quote(part.value("out", "")))
                                     : "the outputs");
    places.push_back(whole);
  }
  places.push_back(whole);
  return places;
}

Json& partOf(samebits_builder* builder, const char* key) {
  return notNull(builder, "builder")->file[key];
}

} // namespace
} // namespace samebits::inline api

using namespace samebits;

samebits_status samebits_builder_create(samebits_builder** builder) {
  return create(builder, [] { return samebits_builder{}; });
}

samebits_status samebits_builder_input(samebits_builder* builder, const char* name, const char* dtype,
                                       const char* shape, int grad) {
  return guarded([&] {
    const Json input{{"dtype", notNull(dtype, "dtype")}, {"shape", shapeOf(shape)}, {"grad", grad != 0}};
    Json& slot = partOf(builder, "inputs")[notNull(name, "name")];
    if (!slot.is_null())
      fail(ErrorKind::BadInput, "there is an input '{}' already", name);
    slot = input;
  });
}

samebits_status samebits_builder_attention(samebits_builder* builder, const samebits_attention* node) {
  return guarded([&] {
    const samebits_attention given = readVersioned(*notNull(node, "node"), "SAMEBITS_ATTENTION_INIT");
    Json json = nodeOf({{"op", "attention"},
                        {"query", given.query},
                        {"key", given.key},
                        {"value", given.value},
                        {"out", given.out},
                        {"lse", given.lse},
                        {"sinks", given.sinks},
                        {"cu_seqlens_q", given.cu_seqlens_q},
                        {"cu_seqlens_kv", given.cu_seqlens_kv},
                        {"page_table", given.page_table},
                        {"kv_lens", given.kv_lens}});
    if (given.scale)
      json["scale"] = *given.scale;
    if (given.score_mod)
      json["score_mod"] = expressionOf(given.score_mod);
    if (given.mask_mod)
      json["mask_mod"] = expressionOf(given.mask_mod);
    partOf(builder, "nodes").push_back(json);
  });
}

samebits_status samebits_builder_linear(samebits_builder* builder, const char* out, const char* input,
                                        const char* weight, const char* bias) {
  return guarded([&] {
    partOf(builder, "nodes")
        .push_back(
            nodeOf({{"op", "linear"}, {"input", input}, {"weight", weight}, {"bias", bias}, {"out", out}}));
  });
}

samebits_status samebits_builder_map(samebits_builder* builder, const char* out, const char* dtype,
                                     const char* shape, const char* expr) {
  return guarded([&] {
    Json json = nodeOf({{"op", "map"}, {"out", out}, {"dtype", dtype}});
    json["shape"] = shapeOf(shape);
    json["expr"] = expressionOf(notNull(expr, "expr"));
    partOf(builder, "nodes").push_back(json);
  });
}

samebits_status samebits_builder_output(samebits_builder* builder, const char* name) {
  return guarded([&] { partOf(builder, "outputs").push_back(notNull(name, "name")); });
}

samebits_status samebits_builder_finish(const samebits_builder* builder, samebits_graph** graph) {
  Places places;
  return create(
      graph,
      [&] {
        const Json& file = notNull(builder, "builder")->file;
        const std::string text = file.dump(2, ' ', false, Json::error_handler_t::replace);
        places = placesIn(file);
        return samebits_graph{text, parseGraph(text, std::string(builtGraphName)), places};
      },
      &places);
}

void samebits_builder_free(samebits_builder* builder) {
  delete builder;
}
