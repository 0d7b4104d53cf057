#pragma once

#include "check/probe_graph.h"
#include "runtime/tensor.h"

namespace samebits::check {

/// One sequence of an attention problem, or a part of one. Tensors go by the probe graph's names, and are
/// [heads, length, head size]; lse is [heads, length], and sinks [heads].
struct Sequence {
  TensorMap inputs;
  TensorMap expected; ///< The results that it must give, wherever it is run.
  std::array<int64_t, PlaceColumnCount> place{};

  int64_t queryCount() const { return inputs.at("query").shape()[1]; }
  int64_t keyCount() const { return inputs.at("key").shape()[1]; }
  int64_t keyHeadCount() const { return inputs.at("key").shape()[0]; }
};

/// The number of sequences in `tensors`, which go by the probe graph's names, in any storage.
int64_t countSequences(const TensorMap& tensors);

/// Copies sequence `index` out of them. The results among them become `expected`.
Sequence takeSequence(const TensorMap& tensors, int64_t index);

/// The probe graph's inputs for these sequences, but for what the mods capture. Unless they are packed, the
/// sequences have equal lengths. Pages are stored in reverse, and their unused slots hold NaN.
TensorMap joinSequences(const std::vector<Sequence>& sequences, Storage storage, int64_t pageSize);

Sequence withKeyHead(const Sequence& sequence, int64_t keyHead);
/// These three drop the gradients of key and value from `expected`.
Sequence withQueries(const Sequence& sequence, int64_t first, int64_t count);
/// The added queries have no expected results.
Sequence withLaterQueries(const Sequence& sequence, int64_t extraQueries);
/// The added keys and values hold `magnitude` at most, which may be NaN. Lists of keys end with them.
Sequence withMaskedKeys(const Sequence& sequence, int64_t extraKeys, double magnitude);
/// Behind so many masked keys. With `withQueries`, and as many queries as keys, also behind so many queries
/// that keep none; only then does it keep the gradients of key and value.
Sequence behindPadding(const Sequence& sequence, int64_t count, bool withQueries);

bool followsKeys(std::string_view name);

/// A view of `count` indices of one axis.
TensorView narrow(TensorView view, size_t axis, int64_t first, int64_t count);
Tensor copyOf(const TensorView& view);
/// Finite values of no meaning, up to `magnitude`.
Tensor filler(DType dtype, std::vector<int64_t> shape, double magnitude);

} // namespace samebits::check
