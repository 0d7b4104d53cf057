#pragma once

#include "runtime/device/device.h"
#include "runtime/launch/compiled_program.h"
#include "runtime/launch/fault_proof.h"

namespace samebits::inline runtime {

enum class Direction : uint8_t { Forward, Backward };

inline constexpr size_t scratchAlignment = 256;

/// The caller's tensors in device memory. Both lists are in the order of Graph::tensors, with null for
/// what is not given. Forward needs the inputs and outputs. Backward needs those, and the gradient of each
/// input that wants one; an output's absent gradient counts as zero.
struct Operands {
  std::span<const TensorView* const> tensors;
  std::span<const TensorView* const> gradients;
};

struct ScratchSizes {
  int64_t workspaceBytes = 0;
  int64_t savedBytes = 0;
};

/// Device memory, aligned to `scratchAlignment`. Backward needs `saved` as forward left it.
struct Scratch {
  std::span<std::byte> workspace;
  std::span<std::byte> saved;
};

/// Bad input unless the block is large enough and aligned.
void requireScratch(std::string_view name, std::span<std::byte> block, int64_t bytes);

/// A compiled graph, loaded on a device. Its methods are thread-safe; on a GPU they neither allocate nor
/// wait.
class Executable {
public:
  Executable(Graph graph, std::shared_ptr<const CompiledProgram> compiled, std::shared_ptr<Device> device);

  ScratchSizes scratchSizes(Direction direction, const Operands& operands) const;
  /// Checks everything first, so that bad input launches nothing. An error that a kernel on this device has
  /// reported since the last call counts as such.
  void launch(Direction direction, const Operands& operands, const Scratch& scratch,
              void* stream = nullptr) const;
  /// Waits for the stream, and then raises what a kernel has reported.
  void wait(void* stream = nullptr) const;
  /// For tensors in host memory, whose errors need not wait for a kernel.
  void checkSequenceTables(const ViewMap& tensors) const;

  const Graph& graph() const { return source; }
  const Program& program() const { return compiled->program; }
  Device& device() const { return *owner; }

private:
  class Evaluation;

  Graph source;
  std::shared_ptr<const CompiledProgram> compiled;
  std::shared_ptr<Device> owner;
  std::unique_ptr<LoadedKernels> kernels;
  const void* zeros = nullptr; ///< With strides of 0, it stands for an absent gradient.
  ErrorWord errorWord;
  std::array<std::vector<uint32_t>, 2> errorCodes; ///< Of each plan's errors, backward last.
  std::vector<FaultProof> proofs;                  ///< For each node.
};

} // namespace samebits::inline runtime
