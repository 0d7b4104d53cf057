#pragma once

#include "frontend/graph.h"
#include "frontend/json.h"

#include <map>

namespace samebits::inline frontend {

/// The graph that is being read, with the names that it has defined so far.
class GraphScope {
public:
  explicit GraphScope(std::string_view file) { graph.file = file; }

  SourceLocation at(const Json& value) const { return {graph.file, value.line, value.column}; }

  /// Adds the tensor under the name `name`, which must be new.
  TensorId defineTensor(const Json& name, TensorDecl tensor);
  /// Adds the size if it is new.
  int defineSize(const Json& name);
  /// Notes a result of the node at `nodeIndex`, to explain a use that comes too early.
  void announceResult(const Json& name, int nodeIndex);

  std::optional<TensorId> findTensor(std::string_view name) const;
  std::optional<int> findSize(std::string_view name) const;
  std::vector<std::string_view> tensorNames() const;
  std::vector<std::string_view> sizeNames() const;

  /// Explains a use of `name`, which is not defined here. `what` is "name" or "tensor".
  [[noreturn]] void failUndefined(const SourceLocation& where, std::string_view what, std::string_view name,
                                  const std::vector<std::string_view>& known) const;

  Graph graph;
  /// A bundle must always open, so its mask may give a float, which counts as true unless it is zero.
  bool isFromBundle = false;
  int64_t termCount = 0; ///< Of all expressions so far, unrolled.

private:
  struct LaterResult {
    int nodeIndex = 0;
    int line = 0;
  };

  void checkName(const Json& name) const;

  std::map<std::string, TensorId, std::less<>> tensorIds;
  std::map<std::string, int, std::less<>> sizeIds;
  std::map<std::string, LaterResult, std::less<>> laterResults;
};

} // namespace samebits::inline frontend
