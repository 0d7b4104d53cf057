#pragma once

#include "frontend/graph.h"
#include "runtime/tensor.h"

#include <span>

namespace samebits::inline runtime {

/// A value for each of Graph::sizes.
using Sizes = std::vector<int64_t>;

/// Binds the named sizes, and checks types, ranks, extents and Graph::shapeRules. Allocates only to fail.
/// `tensors` is in the order of Graph::tensors. Every input must be there; a result may be null, or
/// past the end, and is checked if it is given. `sizes` has room for each of Graph::sizes.
void bindSizes(const Graph& graph, std::span<const TensorView* const> tensors, std::span<int64_t> sizes);

/// The same by name. Outputs and `grad_X` are checked where present; other names are ignored.
Sizes bindSizes(const Graph& graph, const ViewMap& tensors);

/// Checks the view of a tensor's gradient against bound sizes. Allocates only to fail.
void checkGradient(const Graph& graph, TensorId tensor, const TensorView& view,
                   std::span<const int64_t> sizes);

inline int64_t extentOf(const Dim& dim, std::span<const int64_t> sizes) {
  return dim.isLiteral() ? dim.literal : sizes[dim.size];
}

/// Binds what one tensor tells of the sizes that are still negative, and checks it against the others.
/// `tensors` is searched only to name the source of a size in a message.
void bindTensor(const Graph& graph, TensorId tensor, std::span<const TensorView* const> tensors,
                std::span<int64_t> sizes);

void checkShapeRules(const Graph& graph, std::span<const int64_t> sizes);

std::vector<int64_t> shapeOf(const TensorDecl& tensor, std::span<const int64_t> sizes);

/// Zeroed tensors for the outputs and, with `grad`, for `grad_X` of each input that wants one.
TensorMap allocateResults(const Graph& graph, std::span<const int64_t> sizes, bool grad);

/// Checks the contents of each table of offsets, lengths or pages that `tensors` holds, in host memory,
/// with shapes that bindSizes has accepted. cu_seqlens must rise from 0 to the packed length, or with
/// `allowsTail` to less.
void checkSequenceTables(const Graph& graph, const ViewMap& tensors, bool allowsTail = true);
void checkSequenceTables(const Graph& graph, const AttentionNode& node, const ViewMap& tensors,
                         std::span<const int64_t> sizes, bool allowsTail = true);
void checkGroupOffsets(const Graph& graph, const LinearNode& node, const ViewMap& tensors,
                       std::span<const int64_t> sizes);

} // namespace samebits::inline runtime
