#include "tools/cli/report.h"

#include "support/error.h"
#include "support/stopwatch.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <unistd.h>

namespace samebits::cli {
namespace {

const Stopwatch sinceStart;
double nextProgress = 2;
bool progressIsShowing = false;

} // namespace

Json::Json(std::string_view value)
    : text(nlohmann::json(value).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)) {}

Json::Json(double value)
    : text(std::isfinite(value) ? fmt::format("{}", value)
           : std::isnan(value)  ? "\"nan\""
                                : fmt::format("\"{}\"", value)) {}

Json Json::object(const Members& members) {
  std::string list;
  for (const auto& [key, value] : members)
    list += fmt::format("{}{}: {}", list.empty() ? "" : ", ", Json(key).text, value.text);
  Json result;
  result.text = "{" + list + "}";
  return result;
}

std::string Json::indented() const {
  return nlohmann::ordered_json::parse(text).dump(2);
}

void Report::print(std::string_view text) {
  clearProgress();
  std::fwrite(text.data(), 1, text.size(), stdout);
  if (std::fputc('\n', stdout) == EOF || std::fflush(stdout) != 0)
    fail(ErrorKind::Unavailable, "cannot write to standard output");
}

int Report::finish(bool passed) {
  set("ok", passed);
  if (asJson)
    print(Json::object(members).str());
  return passed ? 0 : 1;
}

void notify(std::string_view message) {
  clearProgress();
  std::fputs(fmt::format("samebits: {}\n", message).c_str(), stderr);
}

void showProgress(std::string_view what, double fraction) {
  const double seconds = sinceStart.seconds();
  if (seconds < nextProgress)
    return;
  progressIsShowing = isatty(STDERR_FILENO) != 0;
  nextProgress = seconds + (progressIsShowing ? 0.2 : 5);
  const std::string text = fmt::format("samebits: {} {:.0f}% ({:.0f} s)", what, 100 * fraction, seconds);
  std::fputs((progressIsShowing ? "\r\033[K" + text : text + "\n").c_str(), stderr);
}

void clearProgress() {
  if (std::exchange(progressIsShowing, false))
    std::fputs("\r\033[K", stderr);
}

} // namespace samebits::cli
