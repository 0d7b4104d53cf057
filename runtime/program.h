#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace samebits::inline runtime {

/// Raised by any release that changes the bits of a deterministic result.
inline constexpr int numericsVersion = 6;

/// An index into Plan::values.
using PlanValueId = int;

/// A tensor of the graph, or its gradient, as the caller passes it.
struct PlanTensor {
  int tensor = 0; ///< An index into Graph::tensors: an input or an output.
  bool isGradient = false;
};

/// One step of the 64-bit arithmetic that turns the caller's tensors into grids and kernel arguments.
struct PlanValue {
  enum class Op : uint8_t {
    Constant,  ///< a
    Size,      ///< The value bound to Graph::sizes[a].
    Address,   ///< Of Plan::tensors[a].
    Stride,    ///< Of axis b of Plan::tensors[a], in elements.
    Workspace, ///< The workspace's address.
    Saved,     ///< The address of what the forward pass keeps for the backward pass.
    Element,   ///< The bits of Plan::tensors[a], which is on the host.
    Product,   ///< The bits of an f32: that element, an f32, times the f64 whose bits are b.
    Quotient,  ///< The same f64 over it.
    ErrorWord, ///< Its address.
    ErrorCode, ///< What the error word must hold to raise Plan::errors[a].
    MayFault,  ///< 0 if the sizes prove that the mods of Graph::nodes[a] cannot fault, else 1.
    TensorMap, ///< Stands for Plan::tensorMaps[a] among a kernel's arguments.
    // Here a, b and c are earlier values. Overflow is an error, and division by zero gives 0.
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Min,
    Max,
    And,
    Or,
    Equal,  ///< 1 or 0.
    Less,   ///< 1 or 0.
    Select, ///< a ? b : c
  };
  Op op = Op::Constant;
  int64_t a = 0;
  int64_t b = 0;
  int64_t c = 0;
};

/// A matrix of 16-bit elements, as NVIDIA's copy engine reads it: in boxes 128 bytes wide, and swizzled. In a
/// plan, these are the ids of values.
struct MappedMatrix {
  int64_t address = 0;
  int64_t rows = 0; ///< With none, the kernel does not use it.
  int64_t columns = 0;
  int64_t pitch = 0; ///< In bytes.
  int64_t boxRows = 0;
};

/// A launch with an empty grid is skipped.
struct Launch {
  int kernel = 0;                     ///< An index into Program::kernels.
  std::array<PlanValueId, 3> grid{};  ///< In workgroups.
  std::vector<PlanValueId> arguments; ///< Each takes 8 bytes, but for tensor maps.
};

/// A limit of the kernels. A zero `condition` is bad input, and nothing is launched.
struct Requirement {
  PlanValueId condition = 0;
  std::string message;
};

/// The launches of one direction, in stream order. It writes every element of its results, and reads
/// nothing of them, or of the workspace, that it did not write first.
///
/// The workspace and the saved block are aligned to 256 bytes. Their sizes do not depend on their own
/// addresses; the workspace's may depend on the tensors' strides and alignment.
struct Plan {
  std::vector<PlanTensor> tensors;
  std::vector<PlanValue> values;
  std::vector<MappedMatrix> tensorMaps;
  std::vector<Requirement> requirements;
  std::vector<std::string> errors; ///< The messages of those that its kernels can report.
  std::vector<Launch> launches;
  PlanValueId workspaceBytes = 0;
  PlanValueId savedBytes = 0;
};

struct Kernel {
  std::string symbol;
  int module = 0; ///< Which source, and so which code object, holds it.
  int threads = 0;
  int dynamicSharedBytes = 0;
  /// It waits by itself for the kernel before it, so its launch need not.
  bool startsEarly = false;
};

/// All that the compiler says about running a graph, apart from the code itself.
struct Program {
  std::string target;
  bool deterministic = true;
  bool hasBackward = false;
  std::vector<Kernel> kernels;
  Plan forward;
  /// Reads the inputs, the outputs, the gradient of each float output, and the saved block.
  Plan backward;
};

} // namespace samebits::inline runtime
