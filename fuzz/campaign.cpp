#include "fuzz/campaign.h"

#include "runtime/safetensors.h"
#include "support/files.h"

#include <algorithm>
#include <cctype>

namespace samebits::fuzz {
namespace {

std::string escapeXml(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (std::string_view("<>&\"\n").find(c) != std::string_view::npos)
      result += fmt::format("&#{};", int{c});
    else
      result += static_cast<uint8_t>(c) < 0x20 ? ' ' : c;
  }
  return result;
}

std::string quoteForShell(const std::string& word) {
  if (std::ranges::all_of(
          word, [](uint8_t c) { return std::isalnum(c) || c == '/' || c == '.' || c == '-' || c == '_'; }))
    return word;
  std::string result = "'";
  for (const char c : word)
    result += c == '\'' ? R"('\'')" : std::string(1, c);
  return result + "'";
}

} // namespace

std::optional<Shrunk> testSeed(uint64_t seed, Mode mode, Tester& tester, int shrinkAttempts) {
  for (int round = 0; round < roundsPerGraph; ++round) {
    Choices choices(seed, round);
    const Case trial = generateCase(mode, choices);
    if (const std::optional<Failure> failure = tester.test(trial))
      return shrink({trial, *failure}, mode, choices, tester, shrinkAttempts);
  }
  return std::nullopt;
}

std::string saveCase(const Case& failing, const std::filesystem::path& folder, const EngineOptions& options) {
  std::error_code error;
  if (std::filesystem::create_directories(folder, error); error)
    fail(ErrorKind::BadInput, "{}: cannot make the folder: {}", folder.string(), error.message());
  const std::filesystem::path graph = folder / "graph.json";
  const std::filesystem::path inputs = folder / "inputs.safetensors";
  writeFileWhole(graph, failing.graphText);
  writeSafetensors(inputs, failing.inputs);
  std::string command =
      fmt::format("samebits check {} --inputs {} --backend {} --target {}", quoteForShell(graph),
                  quoteForShell(inputs), nameOf(options.backend.backend), options.backend.target);
  if (failing.grad)
    command += " --grad";
  if (!options.toolchain.empty())
    command += " --toolchain " + options.toolchain;
  if (failing.scheduleSeed != 0 && options.backend.backend == Backend::Emulator)
    command += fmt::format(" --schedule-seed {}", failing.scheduleSeed);
  return command;
}

std::string printJunit(std::string_view suite, const std::vector<Outcome>& cases) {
  std::string body;
  double seconds = 0;
  for (const Outcome& each : cases) {
    seconds += each.seconds;
    body += fmt::format(R"(    <testcase classname="{}" name="seed {}" time="{:.3f}">)", escapeXml(suite),
                        each.seed, each.seconds);
    if (each.failure)
      body += fmt::format(R"(<failure type="{}" message="{}">{}</failure>)", nameOf(each.failure->kind),
                          escapeXml(each.failure->message), escapeXml(each.replay));
    body += "</testcase>\n";
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
      "  <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\" errors=\"0\" time=\"{:.3f}\">\n{}"
      "  </testsuite>\n</testsuites>\n",
      escapeXml(suite), cases.size(),
      std::ranges::count_if(cases, [](const Outcome& each) { return each.failure.has_value(); }), seconds,
      body);
}

} // namespace samebits::fuzz
