#pragma once

#include "ir/regions.h"
#include "ir/tile.h"
#include "passes/tiling/schedule.h"
#include "passes/tiling/view.h"
#include "target/target.h"

#include <map>

namespace samebits::passes {

/// Work with a thread for each point of `domain`. The lanes of a wave take consecutive points.
struct Job {
  Scalars domain;
  std::function<void(ArrayRef<Scalar>)> body;
};
using Jobs = std::vector<Job>;

/// The indices of the point of this number, with the last axis varying fastest.
Scalars indicesIn(ArrayRef<Scalar> domain, Scalar point);

/// As `tile.host` defines it.
struct HostQuery {
  tile::HostValue kind;
  uint32_t id = 0;
  double factor = 0;
  std::string message;

  auto operator<=>(const HostQuery&) const = default;
};

/// Builds the `tile.plan` of a graph, and knows where each of its tensors lives.
class PlanBuilder {
public:
  PlanBuilder(tile::PlanOp plan, const Target& target);

  Emitter emit;
  const Target& target;

  /// Launches from here on belong to the backward pass.
  void startBackward();
  bool isInBackward() const { return isBackward; }

  /// May be asked for inside a kernel too.
  Scalar host(const HostQuery& query);

  /// Keeps a number from folding into the kernels that read it, so that launches can share them.
  Scalar argument(Scalar value);
  /// In a kernel: what is emitted from here on is computed by the host, ahead of the launch.
  void leaveKernel();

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

  /// What `make` gave when it was first asked for under this name, for these values of the graph, in this
  /// direction.
  View once(StringRef name, const Values& sources, function_ref<View()> make);

  //===--- Launches ---===//

  void require(Scalar condition, StringRef message);
  /// A kernel. `body` gets the workgroup's number as an i32.
  void dispatch(StringRef label, Scalar workgroups, int waves, function_ref<void(Scalar)> body,
                int sharedBytes = 0, bool paired = false);
  /// A kernel that leaves it open which workgroup takes an item. `body` gets the item's number as an i32.
  void forWork(StringRef label, Scalar items, const Schedule& schedule, function_ref<void(Scalar)> body);
  /// A kernel that runs `body` in a thread of its own for each point of `domain`.
  void forEachPoint(StringRef label, ArrayRef<Scalar> domain, function_ref<void(ArrayRef<Scalar>)> body);
  /// One kernel for several jobs, none of which reads what another writes.
  void run(StringRef label, const Jobs& jobs, Scalar needed);
  /// Copies as much of `from` as `to` holds, if `needed`. Where `to` has longer rows, zeros follow.
  void copy(Scalar needed, const View& from, const View& to);
  void clear(const View& contiguous);

  /// In a kernel: the number of the wave in its workgroup.
  Scalar wave();
  Scalar lane();
  Scalar errorCode(const std::string& message);
  /// In a kernel: has the caller's next launch or wait fail, with the message of this code.
  void report(Scalar code);

  /// Emits a region of the graph in the kernel that is being built, and returns what it yields.
  /// `leaf` replaces the ops whose meaning depends on the kernel.
  Scalars evaluate(Region& region, RegionCopy::Substitute leaf);
  /// The same for a region that takes the indices of a point.
  Scalars evaluateAt(Region& region, ArrayRef<Scalar> point, RegionCopy::Substitute other = nullptr);

private:
  void requireLaunchable(Scalar workgroups, int waves);
  Scalar elementOnHost(attn::InputOp input);

  tile::PlanOp plan;
  bool isBackward = false;
  DenseMap<Value, View> views;
  std::map<HostQuery, Scalar> hostValues;
  std::vector<std::tuple<std::string, Values, View>> made;
};

} // namespace samebits::passes
