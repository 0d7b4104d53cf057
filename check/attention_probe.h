#pragma once

#include "check/bits.h"
#include "check/sequence.h"
#include "driver/engine.h"

namespace samebits::check {

/// One attention node of a user's graph, taken apart into sequences that can be run in other arrangements.
class AttentionProbe {
public:
  /// `values` holds the inputs and the node's operands; `results` is what the graph gave. The sequences must
  /// repeat `results` where those are the node's own, and otherwise what the node gives by itself.
  AttentionProbe(Engine& engine, const Graph& graph, const AttentionNode& node, const TensorMap& values,
                 const TensorMap& results, bool grad);

  /// A few of those with queries, from all over the batch, the largest first.
  const std::vector<Sequence>& sequences() const { return sample; }
  Storage storage() const { return storageOf(node); }
  /// Whether a query that precedes a key's document may keep that key, as padding does under a mask of keys
  /// alone.
  bool mayReadAcrossOrigins() const;

  /// Runs the sequences in one batch if the storage allows, and otherwise one by one. The gradients are
  /// compared only in the node's own storage. A difference is in the user's names and coordinates.
  std::optional<BitDifference> compare(const std::vector<Sequence>& batch, Storage storage,
                                       int64_t pageSize = 16) const;

private:
  std::vector<TensorMap> run(const std::vector<Sequence>& batch, Storage storage, int64_t pageSize) const;
  TensorMap gather(const TensorMap& values, const TensorMap& results) const;
  bool standsAlone() const;
  std::string userName(std::string_view probeName) const;

  Engine& engine;
  const Graph& graph;
  const AttentionNode& node;
  std::array<bool, 3> wantsGrad{};
  TensorMap captured;
  std::vector<Sequence> sample;
};

} // namespace samebits::check
