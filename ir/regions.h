#pragma once

#include "ir/attn.h"
#include "ir/emitter.h"

// Reading and copying the straight-line regions of the attn dialect.
namespace samebits::inline ir {

/// Which variables each value of a region is computed from.
class Dependence {
public:
  explicit Dependence(Region& region);

  bool onAny(Value value, std::initializer_list<attn::Variable> variables) const;
  /// Whether the region reads any of `variables` at all.
  bool readsAny(std::initializer_list<attn::Variable> variables) const;

private:
  DenseMap<Value, unsigned> variablesOf;
  unsigned variablesRead = 0;
};

/// Copies the ops of a region to an emitter's insertion point.
class RegionCopy {
public:
  /// May emit something else for an op, given the copies of its operands. Returns nothing to have the
  /// op copied as it is, and otherwise one value for each of its results.
  using Substitute = function_ref<std::optional<Values>(Operation*, ValueRange)>;

  RegionCopy(Emitter& emit, Region& region, Substitute substitute = nullptr);

  /// What stands for `value` in the copy.
  Scalar operator[](Value value);
  /// What the copy would yield.
  Scalars results();

private:
  Emitter& emit;
  Region& region;
  DenseMap<Value, Value> copies;
};

/// A copy of `op` with other operands, folded if it can be.
Values copyWithOperands(Emitter& emit, Operation* op, ValueRange operands);

/// An integer as it was before `narrow-integers` changed its width.
Value withoutCasts(Value integer);

Scalar variable(Emitter& emit, attn::Variable name);
/// The extent of an axis, inside a region.
Scalar extentOf(Emitter& emit, int64_t dim);
/// The indices of the map or scatter whose region is being filled.
Scalars indicesOf(Emitter& emit, size_t rank);
/// Loads an element that is known to exist.
Scalar loadInside(Emitter& emit, Value tensor, ArrayRef<Scalar> indices);
/// A map that takes `count` of the last axis, from `first` on.
Value sliceOf(Emitter& emit, Value tensor, int64_t first, int64_t count);

} // namespace samebits::inline ir
