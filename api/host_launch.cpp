#include "api/host_launch.h"

#include "api/overlap.h"
#include "runtime/binding.h"
#include "runtime/eager/eager.h"

#include <algorithm>

namespace samebits::inline api {
namespace {

/// What eager's forward pass fills the saved block with.
constexpr std::byte savedMark{0x5b};

} // namespace

ScratchSizes eagerScratchSizes(const samebits_program& program, Direction direction, const Call& call) {
  const Graph& graph = program.graph;
  const Operands operands = call.operands();
  bindSizes(graph, call.viewsByName());
  for (const TensorId id : graph.outputs)
    if (!operands.tensors[id] && (direction == Direction::Forward || isFloat(graph.tensors[id].dtype)))
      fail(ErrorKind::BadInput, "the tensor '{}' is missing", graph.tensors[id].name);
  constexpr int64_t block = scratchAlignment;
  return {block, program.hasBackward ? block : 0};
}

void launchEager(const samebits_program& program, Direction direction, const Call& call,
                 const Scratch& scratch) {
  const ScratchSizes sizes = eagerScratchSizes(program, direction, call);
  requireScratch("workspace", scratch.workspace, sizes.workspaceBytes);
  requireScratch("saved block", scratch.saved, sizes.savedBytes);
  const std::span<std::byte> saved = scratch.saved.first(sizes.savedBytes);
  const ViewMap views = call.viewsByName();
  if (direction == Direction::Forward) {
    program.interrupter.run([&] { runEagerForward(program.graph, views); });
    std::ranges::fill(saved, savedMark);
    return;
  }
  if (std::ranges::count(saved, savedMark) != std::ssize(saved))
    fail(ErrorKind::BadInput, "the saved block does not hold what the forward pass left in it");
  program.interrupter.run([&] { runEagerBackward(program.graph, views); });
}

void launchEmulated(const samebits_program& program, Direction direction, const Call& call,
                    const Scratch& scratch) {
  const ViewMap views = call.viewsByName();
  bindSizes(program.graph, views);
  program.executable->checkSequenceTables(views);
  Device& device = program.executable->device();
  std::vector<DeviceBuffer> shared{device.share("the workspace", scratch.workspace),
                                   device.share("the saved block", scratch.saved)};
  for (const auto& [name, view] : views)
    shared.push_back(device.share(name, footprintOf(view, name)));
  // The hook may make another Call on this thread, so the launch reads copies of this one's views.
  const auto viewOf = [&](const std::string& name) {
    return views.contains(name) ? &views.at(name) : nullptr;
  };
  std::vector<const TensorView*> tensors;
  std::vector<const TensorView*> gradients;
  for (const TensorDecl& tensor : program.graph.tensors) {
    tensors.push_back(viewOf(tensor.name));
    gradients.push_back(viewOf(gradientName(tensor)));
  }
  program.interrupter.run([&] { program.executable->launch(direction, {tensors, gradients}, scratch); });
  program.executable->wait();
}

} // namespace samebits::inline api
