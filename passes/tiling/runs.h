#pragma once

#include "passes/tiling/plan_builder.h"

namespace samebits::passes {

/// Evaluates a map or the terms of a reduction for a run of points along its last axis, with whole vectors
/// for the tensors that it reads along that axis.
class Runs {
public:
  static constexpr int length = 16;

  Runs(PlanBuilder& plan, Region& region);

  bool hasVectors() const { return !loads.empty(); }
  /// On the host: whether each run of those tensors is aligned, and whole.
  Scalar areAligned() const;

  using Take = function_ref<Values(Scalar first, ArrayRef<Scalar> elements, ValueRange)>;
  /// Carries values through the runs of a row that start at `first`, and every `step` from there. The next
  /// run is in flight during each.
  Values forEach(ArrayRef<Scalar> row, Scalar first, int step, RegionCopy::Substitute other, ValueRange inits,
                 Take take) const;

  /// Of a tensor of 16 or 32 bits.
  static Scalar isAligned(const View& view, size_t axis);
  static void write(const View& view, ArrayRef<Scalar> first, ArrayRef<Scalar> elements);

private:
  Values read(ArrayRef<Scalar> first) const;

  PlanBuilder& plan;
  Region& region;
  ArrayRef<int64_t> domain;
  SmallVector<attn::LoadOp> loads;
};

/// The axis of `domain` that each index of a load is, if all are such and so stay inside the tensor.
std::optional<SmallVector<unsigned>> plainAxesOf(attn::LoadOp load, ArrayRef<int64_t> domain);

} // namespace samebits::passes
