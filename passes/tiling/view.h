#pragma once

#include "ir/emitter.h"

namespace samebits::passes {

/// A strided tensor in global memory. All its numbers are i64.
struct View {
  Type element;
  Scalar address;
  Scalars shape;
  Scalars strides; ///< In elements.
  /// Contiguous memory of the plan's own, and so known to be aligned.
  bool isOurs = false;
  /// In other memory of the plan's own: how far `address` lies past an aligned one.
  Scalar skew;

  static View contiguous(Type element, Scalar address, ArrayRef<Scalar> shape);

  int rank() const { return static_cast<int>(shape.size()); }
  int elementBytes() const;
  View permuted(ArrayRef<int> axes) const;
  /// As `attn.view` defines it.
  View reindexed(ArrayRef<int64_t> steps, ArrayRef<Scalar> newShape) const;
  /// At most `count` of the last axis, from `first` on.
  View columns(Scalar first, int64_t count) const;
  /// One slice along the first axis.
  View at(Scalar index) const;
  /// With one more axis in front, along which the tensor repeats.
  View repeated(Scalar count) const;

  /// Indices that are left out count as zero. An i32 index must not be negative.
  Scalar addressOf(ArrayRef<Scalar> indices) const;
  /// An element as f32, i64 or i1; zero unless `guard`. No launch in flight may write it.
  Scalar read(ArrayRef<Scalar> indices, Scalar guard) const;
  Scalar read(ArrayRef<Scalar> indices) const;
  /// Rounds an f32 to nearest-even, and truncates an i64.
  void write(ArrayRef<Scalar> indices, Scalar value) const;
};

Scalar productOf(Emitter& emit, ArrayRef<Scalar> factors);

} // namespace samebits::passes
