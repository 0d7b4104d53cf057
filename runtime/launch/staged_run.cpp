#include "runtime/launch/staged_run.h"

#include "runtime/binding.h"

#include <algorithm>
#include <numeric>

namespace samebits::inline runtime {
namespace {

/// Sets the strides, and returns how many elements the tensor spans.
int64_t layOut(TensorView& view, Layout layout) {
  const size_t rank = view.shape.size();
  std::vector<size_t> fastestFirst(rank);
  std::iota(fastestFirst.rbegin(), fastestFirst.rend(), 0);
  if (layout == Layout::Scattered)
    std::ranges::reverse(fastestFirst);
  else if (layout == Layout::Transposed && rank >= 3)
    std::swap(fastestFirst[1], fastestFirst[2]);
  view.strides = contiguousStrides(view.shape);
  if (view.elementCount() == 0)
    return 0;
  int64_t stride = 1;
  for (const size_t axis : fastestFirst) {
    view.strides[axis] = stride;
    stride = stride * view.shape[axis] + (layout == Layout::Scattered ? 1 : 0);
  }
  return stride;
}

TensorView movedTo(TensorView view, std::byte* data) {
  view.data = data;
  return view;
}

} // namespace

StagedRun::StagedRun(const Executable& executable, const TensorMap& inputs, bool grad, const Staging& staging)
    : executable(executable), staging(staging), tensors(executable.graph().tensors.size()),
      gradients(tensors.size()) {
  const Graph& graph = executable.graph();
  const ViewMap views = viewsOf(inputs);
  const Sizes sizes = bindSizes(graph, views);
  executable.checkSequenceTables(views);
  for (size_t id = 0; id < graph.tensors.size() && graph.tensors[id].isInput; ++id) {
    const TensorDecl& input = graph.tensors[id];
    const Tensor& given = inputs.at(input.name);
    tensors[id] = input.onHost ? &onHost.emplace_back(given).view() : placeInput(input.name, given);
    if (grad && input.wantsGrad)
      gradients[id] = placeResult(gradientName(input), input.dtype, shapeOf(input, sizes));
  }
  for (const TensorId id : graph.outputs) {
    const TensorDecl& output = graph.tensors[id];
    tensors[id] = placeResult(output.name, output.dtype, shapeOf(output, sizes));
    if (const auto given = inputs.find(gradientName(output)); grad && given != inputs.end())
      gradients[id] = placeInput(given->first, given->second);
  }
  const Operands operands{tensors, gradients};
  const ScratchSizes needs = executable.scratchSizes(Direction::Forward, operands);
  forward = {placeScratch("the workspace", needs.workspaceBytes),
             placeScratch("the saved block", needs.savedBytes)};
  // A workspace of its own shows up a backward pass that relies on what forward left there.
  if (grad)
    backward = {
        placeScratch("the workspace", executable.scratchSizes(Direction::Backward, operands).workspaceBytes),
        forward.saved};
}

StagedRun::Placed& StagedRun::place(const std::string& name, DType dtype, const std::vector<int64_t>& shape) {
  bytesThatFit(shape, bytesOf(dtype), name);
  Placed& tensor = placed.emplace_back(Placed{.name = name, .view = {.dtype = dtype, .shape = shape}});
  tensor.offset = staging.layout == Layout::Scattered ? bytesOf(dtype) : 0;
  tensor.bytes = tensor.offset + layOut(tensor.view, staging.layout) * bytesOf(dtype);
  tensor.buffer = executable.device().allocate(name, tensor.bytes, staging.poison);
  tensor.view.data = tensor.buffer.get() + tensor.offset;
  return tensor;
}

const TensorView* StagedRun::placeInput(const std::string& name, const Tensor& tensor) {
  const Placed& input = place(name, tensor.dtype(), tensor.shape());
  std::vector<std::byte> image;
  if (staging.layout != Layout::Contiguous) {
    image.assign(input.bytes, std::byte{staging.poison});
    copyElements(tensor.view(), movedTo(input.view, image.data() + input.offset));
  }
  executable.device().upload(input.buffer.get(), image.empty() ? tensor.data() : image.data(), input.bytes);
  return &input.view;
}

const TensorView* StagedRun::placeResult(const std::string& name, DType dtype,
                                         const std::vector<int64_t>& shape) {
  Placed& result = place(name, dtype, shape);
  result.isResult = true;
  return &result.view;
}

std::span<std::byte> StagedRun::placeScratch(std::string_view name, int64_t bytes) {
  const auto size = static_cast<size_t>(bytesThatFit({bytes}, 1, name));
  return {scratchBuffers.emplace_back(executable.device().allocate(name, size, staging.poison)).get(), size};
}

void StagedRun::launch(Direction direction, void* stream) const {
  executable.launch(direction, {tensors, gradients}, direction == Direction::Forward ? forward : backward,
                    stream);
}

TensorMap StagedRun::results() const {
  executable.wait();
  TensorMap results;
  for (const Placed& tensor : placed) {
    if (!tensor.isResult)
      continue;
    const Tensor result(tensor.view.dtype, tensor.view.shape, tensor.name);
    std::vector<std::byte> image(staging.layout == Layout::Contiguous ? 0 : tensor.bytes);
    executable.device().download(image.empty() ? result.data() : image.data(), tensor.buffer.get(),
                                 tensor.bytes);
    if (!image.empty())
      copyElements(movedTo(tensor.view, image.data() + tensor.offset), result.view());
    results.emplace(tensor.name, result);
  }
  return results;
}

ScratchSizes StagedRun::scratchSizes() const {
  return {std::max(std::ssize(forward.workspace), std::ssize(backward.workspace)), std::ssize(forward.saved)};
}

TensorMap runOnDevice(const Executable& executable, const TensorMap& inputs, bool grad,
                      const Staging& staging) {
  const StagedRun run(executable, inputs, grad, staging);
  run.launch(Direction::Forward);
  if (grad)
    run.launch(Direction::Backward);
  return run.results();
}

} // namespace samebits::inline runtime
