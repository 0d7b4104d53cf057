#pragma once

#include "api/program.h"

namespace samebits::inline api {

DLDataType toDlpack(DType dtype);

/// The DLPack tensors of one call, as views. They are kept in memory that the thread reuses, so a thread has
/// one Call at a time, and soon stops allocating.
class Call {
public:
  Call(const samebits_program& program, const samebits_binding* bindings, size_t count);

  Operands operands() const;
  ViewMap viewsByName() const;

  /// An unknown name is bad input.
  PlanTensor find(std::string_view name) const;

  /// Checks where the tensors are, and that nothing that the direction writes overlaps anything.
  void requireUsable(Direction direction, const Scratch& scratch) const;

private:
  const samebits_program& program;
  std::span<const samebits_binding> bindings;
};

} // namespace samebits::inline api
