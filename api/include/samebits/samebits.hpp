// Owning wrappers of samebits.h, for C++17. A failure is thrown as samebits::Failure.
#pragma once

#include "samebits.h"

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace samebits {
inline namespace v1 {

class Failure : public std::runtime_error {
public:
  explicit Failure(samebits_status status) : std::runtime_error(samebits_last_error()), code(status) {}
  samebits_status status() const { return code; }

private:
  samebits_status code;
};

inline void throwIfFailed(samebits_status status) {
  if (status != SAMEBITS_OK)
    throw Failure(status);
}

struct Options : samebits_options {
  Options() : samebits_options{} { struct_size = sizeof(samebits_options); }
};

struct Attention : samebits_attention {
  Attention() : samebits_attention{} { struct_size = sizeof(samebits_attention); }
};

using Bindings = std::vector<samebits_binding>;

struct TensorShape {
  DLDataType dtype;
  std::vector<int64_t> shape;
};

/// Copies share the program.
class Program {
public:
  explicit Program(samebits_program* owned) : handle(owned, samebits_program_free) {}

  static Program load(const std::string& folder, const Options& options = {}) {
    samebits_program* program = nullptr;
    throwIfFailed(samebits_program_load(folder.c_str(), &options, &program));
    return Program(program);
  }

  std::string backend() const { return samebits_program_backend(get()); }
  std::string target() const { return samebits_program_target(get()); }
  std::string toolchain() const { return samebits_program_toolchain(get()); }
  int numericsVersion() const { return samebits_program_numerics_version(get()); }
  bool isDeterministic() const { return samebits_program_is_deterministic(get()) != 0; }

  TensorShape shapeOf(const std::string& name, const Bindings& inputs) const {
    int rank = 64;
    TensorShape result{{}, std::vector<int64_t>(rank)};
    throwIfFailed(samebits_tensor_shape(get(), inputs.data(), inputs.size(), name.c_str(), &result.dtype, &rank,
                                        result.shape.data()));
    result.shape.resize(rank);
    return result;
  }

  /// With null pointers, for the caller to set.
  samebits_scratch scratchSizes(samebits_direction direction, const Bindings& bindings) const {
    samebits_scratch scratch{};
    throwIfFailed(samebits_scratch_sizes(get(), direction, bindings.data(), bindings.size(), &scratch));
    return scratch;
  }

  void launch(samebits_direction direction, const Bindings& bindings, const samebits_scratch& scratch,
              void* stream = nullptr) const {
    throwIfFailed(samebits_launch(get(), direction, bindings.data(), bindings.size(), &scratch, stream));
  }

  void wait(void* stream = nullptr) const { throwIfFailed(samebits_wait(get(), stream)); }

  const samebits_program* get() const { return handle.get(); }

private:
  std::shared_ptr<samebits_program> handle;
};

/// Copies share the graph.
class Graph {
public:
  explicit Graph(samebits_graph* owned) : handle(owned, samebits_graph_free) {}

  static Graph parse(const std::string& text, const char* name = nullptr) {
    samebits_graph* graph = nullptr;
    throwIfFailed(samebits_graph_parse(text.c_str(), name, &graph));
    return Graph(graph);
  }

  std::string text() const { return samebits_graph_text(get()); }

  Program compile(const Options& options = {}) const {
    samebits_program* program = nullptr;
    throwIfFailed(samebits_compile(get(), &options, &program));
    return Program(program);
  }

  void writeBundle(const std::string& folder, const Options& options = {}) const {
    throwIfFailed(samebits_write_bundle(get(), &options, folder.c_str()));
  }

  const samebits_graph* get() const { return handle.get(); }

private:
  std::shared_ptr<samebits_graph> handle;
};

class Builder {
public:
  Builder() {
    samebits_builder* builder = nullptr;
    throwIfFailed(samebits_builder_create(&builder));
    handle.reset(builder);
  }

  Builder& input(const char* name, const char* dtype, const char* shape, bool grad = false) {
    return then(samebits_builder_input(handle.get(), name, dtype, shape, grad));
  }
  Builder& attention(const Attention& node) { return then(samebits_builder_attention(handle.get(), &node)); }
  Builder& linear(const char* out, const char* input, const char* weight, const char* bias = nullptr) {
    return then(samebits_builder_linear(handle.get(), out, input, weight, bias));
  }
  Builder& map(const char* out, const char* dtype, const char* shape, const char* expr) {
    return then(samebits_builder_map(handle.get(), out, dtype, shape, expr));
  }
  Builder& output(const char* name) { return then(samebits_builder_output(handle.get(), name)); }

  Graph finish() const {
    samebits_graph* graph = nullptr;
    throwIfFailed(samebits_builder_finish(handle.get(), &graph));
    return Graph(graph);
  }

private:
  Builder& then(samebits_status status) {
    throwIfFailed(status);
    return *this;
  }

  std::unique_ptr<samebits_builder, void (*)(samebits_builder*)> handle{nullptr, samebits_builder_free};
};

} // namespace v1
} // namespace samebits
