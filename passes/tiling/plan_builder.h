#pragma once

#include "codegen/target.h"
#include "ir/regions.h"
#include "ir/tile.h"
#include "passes/tiling/view.h"

namespace samebits {

/// Builds the `tile.plan` of a graph, and knows where each of its tensors lives.
class PlanBuilder {
public:
  PlanBuilder(tile::PlanOp plan, const Target& target);

  Emitter emit;
  const Target& target;

  /// Launches from here on belong to the backward pass.
  void startBackward() { isBackward = true; }

  //===--- Tensors ---===//

  Scalar extentOf(int64_t dim);
  Scalars shapeOf(ArrayRef<int64_t> dims);
  View callersTensor(attn::TensorType type, int id, bool gradient);
  View allocate(Type element, ArrayRef<Scalar> shape);
  /// Takes no memory unless `needed`.
  View allocateIf(Scalar needed, Type element, ArrayRef<Scalar> shape);

  void bind(Value tensor, const View& view) { views[tensor] = view; }
  View viewOf(Value tensor) const { return views.at(tensor); }
  bool isDefined(Value tensor) const { return views.contains(tensor); }
  /// Finds a place for a node's result: the caller's tensor if it is an output, or a view that holds it, or
  /// else new memory.
  View define(Value result);

  /// What `make` gave when it was first asked for under this name, for these values of the graph.
  View once(StringRef name, const Values& sources, function_ref<View()> make);

  //===--- Launches ---===//

  void require(Scalar condition, StringRef message);
  /// A kernel. `body` gets the workgroup's number as an i32.
  void dispatch(StringRef label, Scalar workgroups, int waves, function_ref<void(Scalar)> body,
                bool paired = false);
  /// A kernel that runs `body` in a thread of its own for each point of `domain`.
  void forEachPoint(StringRef label, ArrayRef<Scalar> domain, function_ref<void(ArrayRef<Scalar>)> body);
  /// Copies as much of `from` as `to` holds, if `needed`. Where `to` has longer rows, zeros follow.
  void copy(Scalar needed, const View& from, const View& to);
  void clear(const View& contiguous);

  /// In a kernel: the number of the wave in its workgroup.
  Scalar wave();

  /// Emits a region of the graph in the kernel that is being built, and returns what it yields.
  /// `leaf` replaces the ops whose meaning depends on the kernel.
  Scalars evaluate(Region& region, RegionCopy::Substitute leaf);

private:
  Scalar argument(Scalar value);

  tile::PlanOp plan;
  bool isBackward = false;
  DenseMap<Value, View> views;
  DenseMap<int64_t, Scalar> sizes;
  std::vector<std::tuple<StringRef, Values, View>> made;
};

} // namespace samebits
