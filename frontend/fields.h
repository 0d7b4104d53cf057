#pragma once

#include "frontend/graph_scope.h"

namespace samebits::inline frontend {

/// Reads the fields of one JSON object of a graph file.
class Fields {
public:
  /// `subject` names the object in messages. A key outside `known` is bad input.
  Fields(GraphScope& scope, const Json& object, std::string subject,
         const std::vector<std::string_view>& known);

  const Json* find(std::string_view key) const { return object.find(key); }
  const Json& get(std::string_view key) const;
  const Json& get(std::string_view key, Json::Kind kind) const;
  /// The place of the key's value, or of the object if it is absent.
  SourceLocation at(std::string_view key) const;

  bool flag(std::string_view key, bool byDefault) const;
  double number(std::string_view key) const;
  DType dtype() const;
  /// Only the shape of an input may bring in a new named size.
  std::vector<Dim> shape(bool isInput) const;
  Dim extent(std::string_view key) const;
  TensorId tensor(std::string_view key) const;
  std::optional<TensorId> optionalTensor(std::string_view key) const;

private:
  GraphScope& scope;
  const Json& object;
  std::string subject;
};

void requireKind(const GraphScope& scope, const Json& value, Json::Kind kind, std::string_view subject);

/// A whole number from 0 up.
int64_t readCount(const GraphScope& scope, const Json& value, std::string_view subject);

/// The tensor that a string names.
TensorId readTensorName(const GraphScope& scope, const Json& name, std::string_view subject);

} // namespace samebits::inline frontend
