#pragma once

#include "driver/engine.h"
#include "fuzz/case.h"

namespace samebits::fuzz {

struct Failure {
  enum class Kind : uint8_t {
    Mismatch, ///< A result is further from eager's than its bound.
    Promise,  ///< Bits changed that must not.
    Fault,    ///< The compiler, the audit or the emulator gave an error.
  };
  Kind kind = Kind::Fault;
  std::string message;
  double severity = 0; ///< Of a mismatch: the error over its bound.
};

std::string_view nameOf(Failure::Kind kind);

/// Runs cases, and compiles again only when the graph's code changes.
class Tester {
public:
  using EngineFactory = std::function<std::unique_ptr<Engine>(const EngineOptions&)>;

  Tester(EngineOptions options, EngineFactory makeEngine)
      : options(std::move(options)), makeEngine(std::move(makeEngine)) {
    this->options.running = std::make_shared<RunningToolchain>();
  }

  /// Throws only if the machine lacks something, or the case itself is not valid.
  std::optional<Failure> test(const Case& trial);

private:
  Engine& engineFor(const Graph& graph, const Case& trial);

  EngineOptions options;
  EngineFactory makeEngine;
  std::unique_ptr<Engine> engine;
  std::string structure;
};

/// A failing case, as small as it could be made.
struct Shrunk {
  Case smallest;
  Failure failure;
  int attempts = 0;
};

/// `choices` are those that generated `failing.smallest`. Tests at most `maxAttempts` more cases.
Shrunk shrink(Shrunk failing, Mode mode, const Choices& choices, Tester& tester, int maxAttempts);

} // namespace samebits::fuzz
