// Mods may read b, h, q_idx and the lengths, so a slice of an attention problem is a different problem
// unless its mods are told where the slice came from. A probe graph is one attention node whose mods read
// that from a table. One compile then serves every way of batching, sharding and cutting.
#pragma once

#include "frontend/graph.h"
#include "runtime/tensor.h"

#include <array>

namespace samebits::check {

enum class Storage : uint8_t { Dense, Packed, Paged };

Storage storageOf(const AttentionNode& node);
std::string_view nameOf(Storage storage);

/// The columns of the probe's input `place`, which has a row for each sequence.
enum PlaceColumn : uint8_t {
  PlaceBatch,
  PlaceFirstHead,
  PlaceFirstQuery,  ///< If negative, so many queries stand in front, and keep no key.
  PlaceKeysInFront, ///< These are masked.
  PlaceQueryLength,
  PlaceKeyLength, ///< Keys after these are masked too.
  PlaceOpenRows,  ///< If 1, every `openRowPeriod`th query sees all keys, so that no tile can be skipped.
  PlaceColumnCount,
};
inline constexpr int openRowPeriod = 16;

/// The node of `graph` by itself. Its tensors are query, key, value, sinks, key_indices, out and lse, as far
/// as the node has them; place; sizes, with the values of the graph's named sizes; `capturedName` of each
/// tensor that the mods load, and of the scale; `listed`, if the node has blocks; and cu_seqlens_q and
/// cu_seqlens_kv, or page_table and kv_lens. `wantsGrad` is for query, key and value.
Graph probeGraph(const Graph& graph, const AttentionNode& node, Storage storage,
                 const std::array<bool, 3>& wantsGrad);

/// The probe's input `listed`, as [batch, head, row, column]: 1 for a partial block, and 2 for a full one.
Tensor listedBlocks(const Graph& graph, const Blocks& blocks, const TensorMap& values, int64_t keyCapacity);

/// The probe's input `key_indices`: the same lists, of single keys, and with at least one for each key head.
Tensor singleKeys(const Tensor& lists, int64_t block, int64_t heads, int64_t keyHeads);

std::vector<TensorId> capturedBy(const AttentionNode& node);
std::string capturedName(TensorId tensor);

/// The node by itself, from the tensors input [M,K], weight and bias to out.
Graph probeGraph(const Graph& graph, const LinearNode& node);

} // namespace samebits::check
