#pragma once

#include "runtime/binding.h"
#include "runtime/eager/array.h"
#include "runtime/eager/eager.h"

#include <mutex>

namespace samebits::eager {

/// Keeps one warning for each place in the graph, whichever threads find it.
class Warnings {
public:
  void add(int line, int column, const std::string& message) {
    const std::scoped_lock lock(mutex);
    std::string& kept = byPlace.try_emplace({line, column}, message).first->second;
    kept = std::min(kept, message);
  }

  const std::map<std::pair<int, int>, std::string>& all() const { return byPlace; }

private:
  std::mutex mutex;
  std::map<std::pair<int, int>, std::string> byPlace;
};

/// The state of one run of a graph.
struct Frame {
  const Graph& graph;
  Sizes sizes;
  Precision precision = Precision::F32;
  /// Both are in the order of Graph::tensors. A gradient is there only where one is needed, and is a
  /// contiguous sum in the working precision.
  std::vector<Array> values;
  std::vector<Array> gradients;
  Warnings* warnings = nullptr; ///< Null if nobody listens.

  bool isWide() const { return precision == Precision::F64; }
  /// Zeros in the working precision.
  Array allocateSums(const std::vector<int64_t>& shape, std::string_view name) const {
    return {DType::F32, isWide(), shape, name};
  }
};

} // namespace samebits::eager
