#pragma once

#include "tools/cli/options.h"

#include <fmt/core.h>

#include <concepts>

namespace samebits::cli {

/// A JSON value, kept as its text, so that only one file has to include the JSON library.
class Json {
public:
  Json() : text("null") {}
  Json(std::string_view value);
  Json(const std::string& value) : Json(std::string_view(value)) {}
  Json(const char* value) : Json(std::string_view(value)) {}
  Json(std::integral auto value) : text(fmt::format("{}", value)) {}
  /// JSON has no infinity or NaN, so those become the strings "inf", "-inf" and "nan".
  Json(double value);

  template <typename Value> Json(const std::vector<Value>& values) {
    for (const Value& value : values)
      text += (text.empty() ? "" : ", ") + Json(value).text;
    text = "[" + text + "]";
  }

  using Members = std::vector<std::pair<std::string_view, Json>>;
  static Json object(const Members& members);

  const std::string& str() const { return text; }
  std::string indented() const;

private:
  std::string text;
};

/// What a command says on stdout: lines as they come, or with --json one object at the end.
class Report {
public:
  explicit Report(const Options& options) : asJson(options.json) {}

  template <typename... Args> void line(fmt::format_string<Args...> format, Args&&... args) const {
    if (!asJson)
      print(fmt::format(format, std::forward<Args>(args)...));
  }
  void set(std::string_view key, Json value) { members.emplace_back(key, std::move(value)); }

  /// Returns the exit code: 0, or 1 if a check failed.
  int finish(bool passed = true);

private:
  static void print(std::string_view text);

  bool asJson;
  Json::Members members;
};

/// A line on stderr.
void notify(std::string_view message);

/// Shows on stderr how far a long run has come: in place on a terminal, and otherwise a line now and then.
void showProgress(std::string_view what, double fraction);
void clearProgress();

} // namespace samebits::cli
