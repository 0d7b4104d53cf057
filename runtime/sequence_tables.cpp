#include "runtime/binding.h"

namespace samebits::inline runtime {
namespace {

/// An i32 tensor of rank 1 or 2, if the caller has it.
struct Table {
  Table(const Graph& graph, std::optional<TensorId> id, const ViewMap& tensors) {
    if (const auto found = id ? tensors.find(graph.tensors[*id].name) : tensors.end();
        found != tensors.end()) {
      tensor = &graph.tensors[*id];
      view = &found->second;
    }
  }

  int64_t at(int64_t row, int64_t column = 0) const {
    return static_cast<const int32_t*>(
        view->data)[row * view->strides.front() + column * view->strides.back()];
  }

  const TensorDecl* tensor = nullptr;
  const TensorView* view = nullptr;
};

void checkOffsets(const Table& offsets, const TensorDecl& packed, std::span<const int64_t> sizes,
                  bool allowsTail) {
  if (!offsets.view)
    return;
  const auto& [name, where] = std::tie(offsets.tensor->name, offsets.tensor->where);
  const int64_t last = offsets.view->shape[0] - 1;
  if (offsets.at(0) != 0)
    failAt(where, "the cu_seqlens '{}' must start at 0, not {}", name, offsets.at(0));
  for (int64_t i = 1; i <= last; ++i)
    if (offsets.at(i) < offsets.at(i - 1))
      failAt(where, "the cu_seqlens '{}' must never decrease, but entry {} is {}, after {}", name, i,
             offsets.at(i), offsets.at(i - 1));
  if (const int64_t length = extentOf(packed.shape[0], sizes);
      offsets.at(last) > length || (offsets.at(last) < length && !allowsTail))
    failAt(where, "the cu_seqlens '{}' must end at {}{}, the length of '{}', not at {}", name,
           allowsTail ? "or before " : "", length, packed.name, offsets.at(last));
}

void checkPages(const Table& lengths, const Table& pages, int64_t pageCount, int64_t pageSize,
                int64_t tableWidth) {
  for (int64_t b = 0; lengths.view && b < lengths.view->shape[0]; ++b) {
    const int64_t length = lengths.at(b);
    const int64_t used = length > 0 && pageSize > 0 ? (length - 1) / pageSize + 1 : 0;
    if (length < 0 || used > tableWidth || (length > 0 && pageSize == 0))
      failAt(lengths.tensor->where,
             "entry {} of the kv_lens '{}' is {}, outside what {} pages of {} slots hold", b,
             lengths.tensor->name, length, tableWidth, pageSize);
    for (int64_t p = 0; pages.view && p < used; ++p)
      if (pages.at(b, p) < 0 || pages.at(b, p) >= pageCount)
        failAt(pages.tensor->where,
               "entry [{}, {}] of the page_table '{}' is in use and is {}, but there are {} pages", b, p,
               pages.tensor->name, pages.at(b, p), pageCount);
  }
}

} // namespace

void checkSequenceTables(const Graph& graph, const AttentionNode& node, const ViewMap& tensors,
                         std::span<const int64_t> sizes, bool allowsTail) {
  const TensorDecl& key = graph.tensors[node.key];
  checkOffsets({graph, node.cuSeqlensQ, tensors}, graph.tensors[node.query], sizes, allowsTail);
  checkOffsets({graph, node.cuSeqlensKv, tensors}, key, sizes, allowsTail);
  if (node.pageTable)
    checkPages({graph, node.kvLens, tensors}, {graph, node.pageTable, tensors}, extentOf(key.shape[0], sizes),
               extentOf(key.shape[1], sizes), extentOf(graph.tensors[*node.pageTable].shape[1], sizes));
}

void checkGroupOffsets(const Graph& graph, const LinearNode& node, const ViewMap& tensors,
                       std::span<const int64_t> sizes) {
  const Table ends(graph, node.offsets, tensors);
  const TensorDecl& input = graph.tensors[node.input];
  for (int64_t i = 0; ends.view && i < ends.view->shape[0]; ++i)
    if (const int64_t least = i > 0 ? ends.at(i - 1) : 0, rows = extentOf(input.shape[0], sizes);
        ends.at(i) < least || ends.at(i) > rows)
      failAt(ends.tensor->where,
             "the offsets '{}' must never decrease, and stay within the {} rows of '{}', but entry {} is {}, "
             "after {}",
             ends.tensor->name, rows, input.name, i, ends.at(i), least);
}

void checkSequenceTables(const Graph& graph, const ViewMap& tensors, bool allowsTail) {
  const Sizes sizes = bindSizes(graph, tensors);
  ViewMap inputs;
  for (const TensorDecl& tensor : graph.tensors)
    if (tensor.isInput)
      inputs.emplace(tensor.name, tensors.at(tensor.name));
  for (const Node& node : graph.nodes)
    if (const auto* attention = std::get_if<AttentionNode>(&node))
      checkSequenceTables(graph, *attention, inputs, sizes, allowsTail);
    else if (const auto* linear = std::get_if<LinearNode>(&node))
      checkGroupOffsets(graph, *linear, inputs, sizes);
}

} // namespace samebits::inline runtime
