#pragma once

#include "ir/regions.h"

// The integers of a map or a scatter that only reshape, slice or transpose: sums of digits of its indices.
namespace samebits::passes {

/// `weight * (index / divisor % radix)`. The radix of a whole axis is its extent, which may be named.
struct Digit {
  unsigned axis = 0;
  int64_t divisor = 1;
  int64_t radix = 1;
  int64_t weight = 1;

  bool operator==(const Digit&) const = default;
};

struct IndexForm {
  int64_t origin = 0;
  SmallVector<Digit, 2> digits;

  bool operator==(const IndexForm&) const = default;

  /// Whether it is one digit as it stands, which runs over `extent`.
  bool runsOver(int64_t extent) const;
  bool staysBelow(int64_t extent) const;
};

/// One form for each axis of a tensor.
using Indexing = SmallVector<IndexForm>;

class IndexForms {
public:
  /// Of the region of a map or a scatter.
  explicit IndexForms(Region& region);

  /// Nothing unless every index has a form, and stays inside `tensor`.
  std::optional<Indexing> indexing(ValueRange indices, attn::TensorType tensor) const;
  bool alwaysHolds(Value condition) const;

private:
  std::optional<IndexForm> find(Value value) const;
  std::optional<IndexForm> formOf(Operation* op) const;
  std::optional<bool> truthOf(Operation* op) const;

  ArrayRef<int64_t> domain;
  DenseMap<Value, IndexForm> forms;
  DenseMap<Value, bool> truths;
};

/// Whether the digits, between them, give back every index of `domain`.
bool determinesPoint(const Indexing& indexing, ArrayRef<int64_t> domain);
/// Whether axis n of a tensor is indexed by index `axes[n]` of `domain` alone.
bool walks(const Indexing& indexing, ArrayRef<unsigned> axes, ArrayRef<int64_t> domain);

} // namespace samebits::passes
