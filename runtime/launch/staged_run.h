#pragma once

#include "runtime/launch/executable.h"

#include <deque>

namespace samebits::inline runtime {

/// How a host tensor is laid out on the device.
enum class Layout : uint8_t {
  Contiguous,
  Transposed, ///< The two axes before the last change places, as when [B,H,S,D] is a view of [B,S,H,D].
  Scattered,  ///< The axes in reverse order, with a gap after each, one element past an aligned address.
};

struct Staging {
  Layout layout = Layout::Contiguous;
  /// Fills results, gaps, workspace and saved block beforehand. 0xff makes every float a NaN.
  uint8_t poison = 0xff;
};

/// Host tensors copied to an executable's device, with room for the results, ready to launch many times.
class StagedRun {
public:
  /// With `grad`, `inputs` may hold `grad_X` for the outputs.
  StagedRun(const Executable& executable, const TensorMap& inputs, bool grad, const Staging& staging = {});

  void launch(Direction direction, void* stream = nullptr) const;
  /// The outputs and, with `grad`, the gradients.
  TensorMap results() const;

  /// The bytes of workspace and saved block.
  ScratchSizes scratchSizes() const;

private:
  struct Placed {
    std::string name;
    TensorView view;
    DeviceBuffer buffer;
    int64_t offset = 0; ///< Of the first element, in bytes.
    int64_t bytes = 0;
    bool isResult = false;
  };

  Placed& place(const std::string& name, DType dtype, const std::vector<int64_t>& shape);
  const TensorView* placeInput(const std::string& name, const Tensor& tensor);
  const TensorView* placeResult(const std::string& name, DType dtype, const std::vector<int64_t>& shape);
  std::span<std::byte> placeScratch(std::string_view name, int64_t bytes);

  const Executable& executable;
  Staging staging;
  std::deque<Placed> placed;
  std::deque<Tensor> onHost;
  std::vector<const TensorView*> tensors;
  std::vector<const TensorView*> gradients;
  std::vector<DeviceBuffer> scratchBuffers;
  Scratch forward;
  Scratch backward;
};

/// Stages, launches forward and with `grad` backward, and fetches the results.
TensorMap runOnDevice(const Executable& executable, const TensorMap& inputs, bool grad,
                      const Staging& staging = {});

} // namespace samebits::inline runtime
