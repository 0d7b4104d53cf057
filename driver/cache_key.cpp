#include "driver/cache_key.h"

#include <bit>
#include <cstring>
#include <link.h>
#include <span>

namespace samebits::inline driver {
namespace {

/// Each `add` unpacks its whole structure, so a new field stops the build until it is keyed or left out.
class KeyWriter {
public:
  std::string text;

  template <typename... Values> void addAll(const Values&... values) { (add(values), ...); }

private:
  template <typename Number>
    requires std::is_integral_v<Number> || std::is_enum_v<Number>
  void add(Number number) {
    text += std::to_string(static_cast<int64_t>(number)) + " ";
  }
  void add(double number) { add(std::bit_cast<int64_t>(number)); }
  void add(const std::string& name) {
    add(name.size());
    text += name;
  }
  template <typename Value> void add(const std::optional<Value>& value) {
    add(value.has_value());
    if (value)
      add(*value);
  }
  template <typename Value> void add(const std::vector<Value>& values) {
    add(values.size());
    for (const Value& value : values)
      add(value);
  }

  void add(const Dim& dim) { addAll(dim.literal, dim.size); }
  void add(const NamedSize& size) { add(size.name); }
  void add(const Expr& expr) { add(expr.nodes); }
  void add(const ExprNode& node) {
    const auto& [op, type, operands, integer, real, line, column] = node;
    addAll(op, type, operands, integer, real);
  }
  void add(const TensorDecl& tensor) {
    const auto& [name, dtype, shape, isInput, wantsGrad, onHost, fill, where] = tensor;
    addAll(name, dtype, shape, isInput, wantsGrad, onHost);
  }
  void add(const Node& node) {
    add(node.index());
    std::visit([&](const auto& each) { add(each); }, node);
  }
  void add(const AttentionNode& node) {
    const auto& [query, key, value, out, lse, sinks, cuQ, cuKv, table, lens, scale, scaleInput, score, mask,
                 blocks, keyIndices, origins, outFactor, dropout, checksBounds, where] = node;
    addAll(query, key, value, out, lse, sinks, cuQ, cuKv, table, lens, scale, scaleInput, score, mask, blocks,
           keyIndices, origins, outFactor, dropout, checksBounds);
  }
  void add(const KeyIndices& lists) {
    const auto& [indices, block] = lists;
    addAll(indices, block);
  }
  void add(const Dropout& dropout) {
    const auto& [threshold, seed, position] = dropout;
    addAll(threshold, seed, position);
  }
  void add(const BlockList& list) {
    const auto& [counts, indices] = list;
    addAll(counts, indices);
  }
  void add(const Blocks& blocks) {
    const auto& [size, partial, full] = blocks;
    addAll(size[0], size[1], partial, full);
  }
  void add(const Origins& origins) {
    const auto& [firstKey, queryId, keyId, isGiven, encloses] = origins;
    addAll(firstKey, queryId, keyId, isGiven, encloses);
  }
  void add(const LinearNode& node) {
    const auto& [input, weight, bias, offsets, parts, out, where] = node;
    addAll(input, weight, bias, offsets, parts, out);
  }
  void add(const MapNode& node) {
    const auto& [out, expr, split, where] = node;
    addAll(out, expr, split);
  }
  void add(const SplitExpr& split) {
    const auto& [sums, rest] = split;
    addAll(sums, rest);
  }
  void add(const LongSum& sum) {
    const auto& [axes, length, term] = sum;
    addAll(axes, length, term);
  }
  void add(const ReduceNode& node) {
    const auto& [out, kind, length, expr, where] = node;
    addAll(out, kind, length, expr);
  }
  void add(const LowerOptions& options) {
    const auto& [target, deterministic, backward, asOneSource] = options;
    addAll(target, deterministic, backward, asOneSource);
  }
};

std::string buildIdIn(const dl_phdr_info& module) {
  for (const ElfW(Phdr) & segment : std::span(module.dlpi_phdr, module.dlpi_phnum)) {
    if (segment.p_type != PT_NOTE)
      continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
    const auto* notes = reinterpret_cast<const char*>(module.dlpi_addr + segment.p_vaddr);
    const auto padded = [](size_t bytes) { return (bytes + 3) / 4 * 4; };
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
      ElfW(Nhdr) note;
      std::memcpy(&note, notes + at, sizeof note);
      at += sizeof note + padded(note.n_namesz);
      if (note.n_type == NT_GNU_BUILD_ID)
        return {notes + at, note.n_descsz};
      at += padded(note.n_descsz);
    }
  }
  return "";
}

/// The linker's hash of the program or library that holds the compiler.
std::string ownBuildId() {
  std::string id;
  dl_iterate_phdr(
      [](dl_phdr_info* module, size_t, void* result) {
        const uintptr_t here = reinterpret_cast<uintptr_t>(&ownBuildId) - module->dlpi_addr;
        for (const ElfW(Phdr) & segment : std::span(module->dlpi_phdr, module->dlpi_phnum))
          if (segment.p_type == PT_LOAD && here - segment.p_vaddr < segment.p_memsz)
            *static_cast<std::string*>(result) = buildIdIn(*module);
        return 0;
      },
      &id);
  if (id.empty())
    fail(ErrorKind::Internal, "samebits was linked without --build-id, which its cache needs");
  return id;
}

} // namespace

std::string structureOf(const Graph& graph) {
  KeyWriter writer;
  writer.addAll(graph.deterministic, graph.sizes, graph.tensors, graph.nodes, graph.outputs);
  return writer.text;
}

std::string cacheKey(const Graph& graph, const LowerOptions& options,
                     const std::vector<Toolchain>& toolchains) {
  static const std::string buildId = ownBuildId();
  KeyWriter writer;
  writer.addAll(buildId, numericsVersion, options, structureOf(graph));
  for (const Toolchain& toolchain : toolchains)
    writer.addAll(fingerprintOf(toolchain));
  return writer.text;
}

} // namespace samebits::inline driver
