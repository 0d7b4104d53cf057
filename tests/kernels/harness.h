#pragma once

#include "check/promises.h"
#include "check/sequence.h"
#include "driver/engine.h"
#include "tests/eager/graphs.h"

#include <gtest/gtest.h>

namespace samebits {

using namespace check;

using SizeValues = std::map<std::string, int64_t, std::less<>>;
/// By the label of a kernel: "prefill", "decode", "copy", ...
using Work = std::map<std::string, emulator::Statistics>;

inline constexpr bool forwardOnly = false;
inline constexpr bool withGradients = true;
inline const std::string outAndLse = R"("o", "lse")";

/// Runs real code objects in the emulator, with all its checks. A process compiles each graph once.
class KernelTest : public testing::TestWithParam<const char*> {
protected:
  static Engine& engine(bool fast = false);
  static std::shared_ptr<const CompiledProgram> programOf(const Graph& graph, bool grad, bool fast = false);

  /// Under a shuffled schedule, unless the variation names one.
  static TensorMap run(const Graph& graph, const TensorMap& inputs, bool grad,
                       const Variation& variation = {});
  /// Also adds what each kernel executed to `work`.
  static TensorMap runCounted(const Graph& graph, const TensorMap& inputs, bool grad, Work& work);
  /// Runs the graph, and compares each result with f64 eager under the bound that `check` uses.
  static testing::AssertionResult runsLikeEager(const Graph& graph, const TensorMap& inputs, bool grad);
};

#define ON_AMD_TARGETS(Suite)                                                                                \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("gfx942", "gfx950"),                                     \
                           [](const auto& target) { return std::string(target.param); })

/// bf16, head size 128, with the diagonal ending at the last key. All other sizes are named.
const Graph& causalGraph();
/// The same over pages, forward only.
const Graph& pagedCausalGraph();
TensorMap causalInputs(int64_t batch, int64_t heads, int64_t keyHeads, int64_t queries, int64_t keys);

/// Made-up inputs and output gradients, beside the `given` ones.
TensorMap inputsFor(const Graph& graph, const SizeValues& sizes = {}, const TensorMap& given = {});
/// The graph with gradients wanted of these inputs only.
Graph wanting(Graph graph, const std::vector<std::string>& names);
/// `"key": "value",`
std::string field(const std::string& key, const std::string& value);
/// A copy of `count` indices of one axis of each tensor.
TensorMap sliced(const TensorMap& tensors, size_t axis, int64_t first, int64_t count);

testing::AssertionResult matchesEager(const Graph& graph, const TensorMap& inputs, bool grad,
                                      const TensorMap& results);
/// `actual` must hold every name of `expected`, which must not be empty.
testing::AssertionResult sameBits(const TensorMap& expected, const TensorMap& actual);

} // namespace samebits
