#include "frontend/fields.h"

#include "frontend/limits.h"
#include "support/spelling.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

namespace samebits::inline frontend {
namespace {

constexpr auto typeNames = std::to_array<std::pair<std::string_view, DType>>({
    {"bf16", DType::BF16},
    {"bfloat16", DType::BF16},
    {"f16", DType::F16},
    {"float16", DType::F16},
    {"fp16", DType::F16},
    {"half", DType::F16},
    {"f32", DType::F32},
    {"float32", DType::F32},
    {"fp32", DType::F32},
    {"float", DType::F32},
    {"f64", DType::F64},
    {"float64", DType::F64},
    {"fp64", DType::F64},
    {"double", DType::F64},
    {"i32", DType::I32},
    {"int32", DType::I32},
    {"int", DType::I32},
    {"i64", DType::I64},
    {"int64", DType::I64},
    {"long", DType::I64},
    {"bool", DType::Bool},
    {"e4m3", DType::E4M3},
    {"fp8_e4m3", DType::E4M3},
    {"float8_e4m3fn", DType::E4M3},
    {"e5m2", DType::E5M2},
    {"fp8_e5m2", DType::E5M2},
    {"float8_e5m2", DType::E5M2},
    {"e4m3fnuz", DType::E4M3Fnuz},
    {"float8_e4m3fnuz", DType::E4M3Fnuz},
    {"e5m2fnuz", DType::E5M2Fnuz},
    {"float8_e5m2fnuz", DType::E5M2Fnuz},
});

std::string listOf(const std::vector<std::string_view>& words) {
  std::string text;
  for (const std::string_view word : words)
    text.append(text.empty() ? "" : ", ").append(word);
  return text;
}

double toDouble(const GraphScope& scope, const Json& number) {
  double value = 0;
  if (std::from_chars(number.text.data(), number.text.data() + number.text.size(), value).ec != std::errc())
    failAt(scope.at(number), "{} is out of range", number.describe());
  return value;
}

Dim readDim(GraphScope& scope, const Json& extent, bool isInput) {
  if (extent.kind != Json::Kind::String)
    return {.literal = readCount(scope, extent, "an extent that is not a named size")};
  if (const auto size = scope.findSize(extent.text))
    return {.size = *size};
  if (!extent.text.empty() && extent.text.find_first_not_of("0123456789") == std::string::npos)
    failAt(scope.at(extent), "{} is in quotes; write a literal extent as a number", quote(extent.text));
  if (extent.text.find_first_of("+-*/() ") != std::string::npos)
    failAt(scope.at(extent), "an extent is a number or one name, not {}; give this size a name of its own",
           quote(extent.text));
  if (!isInput)
    failAt(scope.at(extent), "unknown size {}, which is an axis of no input{}", quote(extent.text),
           suggestSpelling(extent.text, scope.sizeNames()));
  return {.size = scope.defineSize(extent)};
}

} // namespace

void requireKind(const GraphScope& scope, const Json& value, Json::Kind kind, std::string_view subject) {
  constexpr std::array<std::string_view, 6> names{"null",     "true or false", "a number",
                                                  "a string", "a list",        "an object"};
  if (value.kind != kind)
    failAt(scope.at(value), "{} must be {}, not {}", subject, names[static_cast<int>(kind)],
           value.describe());
}

int64_t readCount(const GraphScope& scope, const Json& value, std::string_view subject) {
  requireKind(scope, value, Json::Kind::Number, subject);
  const double count = toDouble(scope, value);
  if (count < 0 || count != std::floor(count))
    failAt(scope.at(value), "{} must be a whole number from 0 up, not {}", subject, value.describe());
  if (count >= 0x1p53)
    failAt(scope.at(value), "{} is over the limit of 2^53, and fits in no memory", value.describe());
  return static_cast<int64_t>(count);
}

TensorId readTensorName(const GraphScope& scope, const Json& name, std::string_view subject) {
  requireKind(scope, name, Json::Kind::String, subject);
  if (const auto id = scope.findTensor(name.text))
    return *id;
  scope.failUndefined(scope.at(name), "tensor", name.text, scope.tensorNames());
}

Fields::Fields(GraphScope& scope, const Json& object, std::string subject,
               const std::vector<std::string_view>& known)
    : scope(scope), object(object), subject(std::move(subject)) {
  requireKind(scope, object, Json::Kind::Object, this->subject);
  for (const Json& key : object.keys)
    if (std::ranges::count(known, key.text) == 0) {
      const std::string hint = suggestSpelling(key.text, known);
      failAt(scope.at(key), "unknown key {} in {}{}", quote(key.text), this->subject,
             hint.empty() ? "; its keys are " + listOf(known) : hint);
    }
}

const Json& Fields::get(std::string_view key) const {
  const Json* value = find(key);
  if (!value)
    failAt(scope.at(object), "{} is missing the key '{}'", subject, key);
  return *value;
}

const Json& Fields::get(std::string_view key, Json::Kind kind) const {
  requireKind(scope, get(key), kind, quote(key));
  return get(key);
}

SourceLocation Fields::at(std::string_view key) const {
  return scope.at(find(key) ? get(key) : object);
}

bool Fields::flag(std::string_view key, bool byDefault) const {
  return find(key) ? get(key, Json::Kind::Bool).text == "true" : byDefault;
}

double Fields::number(std::string_view key) const {
  return toDouble(scope, get(key, Json::Kind::Number));
}

DType Fields::dtype() const {
  const Json& value = get("dtype", Json::Kind::String);
  std::string name = value.text.substr(value.text.starts_with("torch.") ? 6 : 0);
  std::ranges::transform(name, name.begin(), [](uint8_t c) { return std::tolower(c); });
  std::vector<std::string_view> known;
  for (const auto& [spelling, type] : typeNames) {
    if (spelling == name)
      return type;
    known.push_back(spelling);
  }
  failAt(scope.at(value), "unknown dtype {} (the types are {}){}", quote(value.text), allTypeNames,
         suggestSpelling(name, known));
}

std::vector<Dim> Fields::shape(bool isInput) const {
  const Json& extents = get("shape", Json::Kind::Array);
  if (std::ssize(extents.items) > limits::rank)
    failAt(scope.at(extents), "rank {} is over the limit of {}", extents.items.size(), limits::rank);
  std::vector<Dim> shape;
  shape.reserve(extents.items.size());
  for (const Json& extent : extents.items)
    shape.push_back(readDim(scope, extent, isInput));
  return shape;
}

Dim Fields::extent(std::string_view key) const {
  return readDim(scope, get(key), /*isInput=*/false);
}

TensorId Fields::tensor(std::string_view key) const {
  return readTensorName(scope, get(key), quote(key));
}

std::optional<TensorId> Fields::optionalTensor(std::string_view key) const {
  return find(key) ? std::optional(tensor(key)) : std::nullopt;
}

} // namespace samebits::inline frontend
