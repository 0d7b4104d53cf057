#include "support/error.h"
#include "support/spelling.h"
#include "tools/cli/report.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <csignal>

namespace samebits::cli {
namespace {

/// An unset shell variable must not pass for an absent option.
std::string notEmpty(const std::string& path) {
  return path.empty() ? "the path is empty" : "";
}

class CommandLine {
public:
  CommandLine() {
    app.set_version_flag("--version", "samebits " SAMEBITS_VERSION);
    app.footer("Exit codes: 0 fine, 1 a check failed, 2 bad input, 3 the machine lacks something.");
    app.require_subcommand(0, 1);

    CLI::App& run = addRunner("run", "Compile a graph, or take it from the cache, and run it", runCommand);
    run.add_option("-o,--out", options.out, "Write the results to this safetensors file")->check(notEmpty);

    CLI::App& compile = addCompiler("compile", "Write a bundle, or print a stage", compileCommand);
    compile.add_option("-o,--out", options.out, "The bundle's folder");
    compile.add_option("--emit", options.emit, "Print mlir, source, asm, or the MLIR after a named stage");
    // Accepted without effect, so that one list of options can be given to every command.
    for (const char* name : {"--backend", "--seed", "--schedule-seed", "--compute-units"})
      compile.add_option(name)->group("");

    addRunner("check", "Compare compiled with eager, and try each promise of determinism", checkCommand);
    addRunner("bench", "Measure a graph's speed on a GPU, or model it in the emulator", benchCommand)
        .add_flag("--profile", options.profile, "Emulator: list each instruction with its modelled stalls");
    add("audit", "List what in AMD code objects can make results vary", auditCommand)
        .add_option("FILE", options.files, "Code objects, or bundles")
        ->required();
    addFuzzer();
    addQualifier();
    addTarget(add("doctor", "Say what is installed and what is missing", doctorCommand));
  }

  int execute(int argc, char** argv) {
    // An error in the arguments is reported in JSON too, so this is needed before they are parsed.
    options.json = std::count(argv, argv + argc, std::string_view("--json")) > 0;
    if (argc > 1 && argv[1][0] != '-' && !commands.contains(argv[1]))
      failOnCommand(argv[1]);
    try {
      app.parse(argc, argv);
    } catch (const CLI::Success& request) {
      return app.exit(request);
    } catch (const CLI::ParseError& error) {
      fail(ErrorKind::BadInput, "{}; see --help", error.what());
    }
    if (app.get_subcommands().empty())
      fail(ErrorKind::BadInput, "a command is needed\n\n{}", app.help());
    return commands.at(app.get_subcommands().front()->get_name())(options);
  }

  Options options;

private:
  using Command = int (*)(const Options&);

  [[noreturn]] void failOnCommand(std::string_view word) const {
    std::vector<std::string_view> names;
    names.reserve(commands.size());
    for (const auto& [name, command] : commands)
      names.push_back(name);
    const std::string suggestion = suggestSpelling(word, names);
    fail(ErrorKind::BadInput, "there is no command {}{}", quote(word),
         suggestion.empty() ? "; see --help" : suggestion);
  }

  CLI::App& add(const char* name, const char* summary, Command command) {
    commands[name] = command;
    CLI::App& parser = *app.add_subcommand(name, summary);
    parser.option_defaults()->take_last();
    parser.add_flag("--json", options.json, "Print the report as one JSON object");
    return parser;
  }

  void addTarget(CLI::App& parser) {
    parser.add_option("--target", options.target,
                      "gfx942, gfx950 or sm_90. Default: the GPU present, else gfx942");
  }

  void addToolchain(CLI::App& parser) {
    parser.add_option("--toolchain", options.toolchain,
                      "hiprtc, clang or nvrtc. Default: the first that works");
  }

  void addBackend(CLI::App& parser) {
    parser.add_option("--backend", options.backend,
                      "gpu, emulator or eager. A named backend never falls back");
    parser.add_option("--device", options.device, "Which GPU, from 0")->check(CLI::Range(0, 1023));
  }

  CLI::App& addCompiler(const char* name, const char* summary, Command command) {
    CLI::App& parser = add(name, summary, command);
    parser.add_option("GRAPH", options.graph, "A graph file, or a bundle's folder")
        ->required()
        ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
    addTarget(parser);
    parser.add_flag("--grad", options.grad, "Backward too");
    parser.add_flag("--fast", options.fast, "Give up determinism where that is quicker");
    addToolchain(parser);
    parser.add_flag("--no-cache", options.noCache, "Neither read nor write the kernel cache");
    parser.add_option("--size", options.sizes, "A named size of made-up inputs, as in S=4096")
        ->allow_extra_args(false)
        ->take_all()
        ->delimiter(',');
    return parser;
  }

  CLI::App& addRunner(const char* name, const char* summary, Command command) {
    CLI::App& parser = addCompiler(name, summary, command);
    parser.add_option("--inputs", options.inputs, "A safetensors file. What it lacks is made up")
        ->check(notEmpty);
    parser.add_option("--seed", options.seed, "The seed of made-up inputs");
    addBackend(parser);
    parser.add_option("--schedule-seed", options.scheduleSeed, "Emulator: shuffles waves and workgroups");
    parser.add_option("--compute-units", options.computeUnits, "Emulator: the device's CU count")
        ->check(CLI::Range(1, 65536));
    parser.add_flag("--cdna3-rounding", options.cdna3Rounding,
                    "Emulator: round MFMAs as gfx942 does; slower");
    return parser;
  }

  void addFuzzer() {
    CLI::App& parser =
        add("fuzz", "Compare compiled with eager on random graphs, and shrink what fails", fuzzCommand);
    addTarget(parser);
    addToolchain(parser);
    addBackend(parser);
    parser.add_option("--seed", options.seed, "The first graph's seed; each next one adds 1");
    parser.add_option("-n,--count", options.fuzz.count, "How many graphs. Default: 20")
        ->check(CLI::Range(1, INT32_MAX));
    parser.add_option("--seconds", options.fuzz.seconds, "Start no graph after this long")
        ->check(CLI::Range(0.001, 1e9));
    parser.add_flag("--sweep", options.fuzz.sweep, "Only common attention: causal, local, ALiBi, softcap");
    parser.add_option("--shrink", options.fuzz.shrinkAttempts, "Cases to try for each failure. Default: 300")
        ->check(CLI::Range(0, INT32_MAX));
    parser.add_option("-o,--out", options.out, "The folder for failing cases. Default: fuzz-failures");
    parser.add_option("--junit", options.fuzz.junit, "Write a JUnit report to this file");
  }

  void addQualifier() {
    CLI::App& parser =
        add("qualify", "Check parity, promises and speed on the GPU present, in one report", qualifyCommand);
    addTarget(parser);
    addToolchain(parser);
    parser.add_option("--device", options.device, "Which GPU, from 0")->check(CLI::Range(0, 1023));
    parser.add_option("--backend", options.backend)->check(CLI::IsMember({"gpu"}))->group("");
    parser.add_flag("--no-cache", options.noCache, "Neither read nor write the kernel cache");
    parser.add_option("-o,--out", options.out, "The report. Default: samebits-qualify.json")->check(notEmpty);
    parser.add_option("--seconds", options.qualify.seconds, "Stop after this long. Default: 270")
        ->check(CLI::Range(0.001, 1e9));
    parser.add_option("--length", options.qualify.length, "Cut every sequence to this length")
        ->check(CLI::Range(2, INT32_MAX));
    parser.add_option("--only", options.qualify.only, "Run only the cases of these names")
        ->take_all()
        ->delimiter(',');
  }

  CLI::App app{"A compiler for attention graphs whose results are the same bits every time.", "samebits"};
  std::map<std::string, Command> commands;
};

int reportError(const Options& options, ErrorKind kind, std::string_view message) {
  const auto [name, exitCode] = [kind]() -> std::pair<const char*, int> {
    switch (kind) {
    case ErrorKind::BadInput: return {"bad input", 2};
    case ErrorKind::Unavailable: return {"unavailable", 3};
    case ErrorKind::CheckFailed: return {"check failed", 1};
    default: return {"internal", 1};
    }
  }();
  notify(fmt::format("{}error: {}", kind == ErrorKind::Internal ? "internal " : "", message));
  if (options.json)
    std::puts(Json::object({{"ok", false}, {"error", Json::object({{"kind", name}, {"message", message}})}})
                  .str()
                  .c_str());
  return exitCode;
}

} // namespace
} // namespace samebits::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only reporting an error can throw, when memory has run out.
int main(int argc, char** argv) {
  using namespace samebits;
  // A file size limit is then a failed write, which is reported.
  std::signal(SIGXFSZ, SIG_IGN);
  cli::CommandLine commandLine;
  try {
    const int exitCode = commandLine.execute(argc, argv);
    cli::clearProgress();
    return exitCode;
  } catch (const Error& error) {
    return cli::reportError(commandLine.options, error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    return cli::reportError(commandLine.options, ErrorKind::Unavailable, "out of memory");
  } catch (const std::exception& error) {
    return cli::reportError(commandLine.options, ErrorKind::Internal, error.what());
  }
}
