#pragma once

#include "fuzz/choices.h"
#include "runtime/launch/staged_run.h"

namespace samebits::fuzz {

/// A graph with its inputs, and how to run it.
struct Case {
  std::string graphText;
  TensorMap inputs;
  bool grad = false;
  Layout layout = Layout::Contiguous; ///< Any other is run as well.
  int promise = 0;                    ///< The one to try, or 0.
  uint64_t scheduleSeed = 0;
};

enum class Mode : uint8_t {
  Graphs, ///< Any node, mod, mask, shape and storage.
  Sweep,  ///< The types, head sizes, lengths and variants of attention that FlashAttention's tests cover.
};

Case generateCase(Mode mode, Choices& choices);

} // namespace samebits::fuzz
