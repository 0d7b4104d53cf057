#pragma once

#include "check/bits.h"
#include "driver/engine.h"

namespace samebits::check {

inline constexpr int promiseCount = 8;

enum class Verdict : uint8_t { Holds, Broken, NotTried };

/// "holds", "broken" or "not tried".
std::string_view nameOf(Verdict verdict);

struct PromiseResult {
  int number = 0;
  std::string_view subject; ///< What the bits must not depend on: "run", "device", ...
  Verdict verdict = Verdict::NotTried;
  /// What was tried; or the one trial that broke it; or why nothing was tried.
  std::string detail;
  /// In a trial of one attention node, the index is [sequence, head, position, ...] whatever the storage.
  std::optional<BitDifference> difference;
};

/// Tries the promises of determinism on one graph and its inputs, on the engine's GPU or emulator.
class PromiseChecker {
public:
  /// `results` is what `engine.run(graph, inputs, grad)` gave. All must outlive the checker.
  PromiseChecker(Engine& engine, const Graph& graph, const TensorMap& inputs, bool grad,
                 const TensorMap& results);
  ~PromiseChecker();

  /// `number` runs from 1 to promiseCount. A fault that the emulator finds breaks the promise.
  PromiseResult check(int number);

private:
  class Trials;
  std::unique_ptr<Trials> trials;
};

} // namespace samebits::check
