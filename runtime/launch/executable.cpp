#include "runtime/launch/executable.h"

#include "runtime/binding.h"
#include "runtime/launch/error_codes.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <memory_resource>

namespace samebits::inline runtime {
namespace {

using Op = PlanValue::Op;

int64_t addressOf(const void* pointer) {
  return reinterpret_cast<intptr_t>(pointer);
}

int64_t bitsOf(const TensorView& element) {
  int64_t bits = 0;
  std::memcpy(&bits, element.data, bytesOf(element.dtype));
  return bits;
}

int64_t bitsOfFloat(double value) {
  return std::bit_cast<uint32_t>(static_cast<float>(value));
}

int64_t arithmetic(Op op, int64_t a, int64_t b) {
  int64_t result = 0;
  bool overflows = false;
  switch (op) {
  case Op::Add: overflows = __builtin_add_overflow(a, b, &result); break;
  case Op::Sub: overflows = __builtin_sub_overflow(a, b, &result); break;
  case Op::Mul: overflows = __builtin_mul_overflow(a, b, &result); break;
  case Op::Div:
    if (b != -1)
      return b == 0 ? 0 : a / b;
    overflows = __builtin_sub_overflow(int64_t{0}, a, &result);
    break;
  case Op::Rem: return b == 0 || b == -1 ? 0 : a % b;
  case Op::Min: return std::min(a, b);
  case Op::Max: return std::max(a, b);
  case Op::And: return a & b;
  case Op::Or: return a | b;
  case Op::Equal: return a == b;
  case Op::Less: return a < b;
  default: fail(ErrorKind::Internal, "plan operation {} is not arithmetic", static_cast<int>(op));
  }
  if (overflows)
    fail(ErrorKind::BadInput, "the tensors' sizes or strides overflow 64 bits");
  return result;
}

} // namespace

void requireScratch(std::string_view name, std::span<std::byte> block, int64_t bytes) {
  if (std::ssize(block) < bytes || (bytes > 0 && !block.data()))
    fail(ErrorKind::BadInput, "the {} has {} bytes, and these tensors need {}", name,
         block.data() ? block.size() : 0, bytes);
  if (bytes > 0 && addressOf(block.data()) % scratchAlignment != 0)
    fail(ErrorKind::BadInput, "the {} must be aligned to {} bytes", name, scratchAlignment);
}

/// The values of one plan for one call. They live on the stack, unless the plan is enormous.
class Executable::Evaluation {
public:
  Evaluation(const Executable& executable, Direction direction, const Operands& operands,
             const Scratch& scratch)
      : plan(direction == Direction::Forward ? executable.program().forward : executable.program().backward),
        graph(executable.graph()), executable(executable), operands(operands),
        errorCodes(executable.errorCodes[direction == Direction::Backward]), scratch(scratch) {
    if (direction == Direction::Backward && !executable.program().hasBackward)
      fail(ErrorKind::BadInput, "{} was compiled without its backward pass", graph.file);
    bindSizes(graph, operands.tensors, sizes);
    for (size_t id = 0; id < graph.tensors.size() && graph.tensors[id].isInput; ++id)
      if (graph.tensors[id].onHost && !operands.tensors[id]->data)
        fail(ErrorKind::BadInput, "'{}' is on the host, so its data is needed", graph.tensors[id].name);
    for (size_t i = 0; i < views.size(); ++i)
      views[i] = find(plan.tensors[i], operands);
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = evaluate(plan.values[i]);
    for (const Requirement& requirement : plan.requirements)
      if (values[requirement.condition] == 0)
        fail(ErrorKind::BadInput, "{}: {}", graph.file, requirement.message);
  }

  int64_t operator[](PlanValueId id) const { return values[id]; }

  ScratchSizes scratchSizes() const { return {values[plan.workspaceBytes], values[plan.savedBytes]}; }

  bool isEmpty(const Launch& launch) const {
    return std::ranges::any_of(launch.grid, [&](PlanValueId id) { return values[id] <= 0; });
  }

  /// Returns the part of `room` that it has filled.
  std::span<const MapArgument> mapsOf(const Launch& launch,
                                      std::span<MapArgument, maxTensorMaps> room) const {
    size_t count = 0;
    for (size_t index = 0; index < launch.arguments.size(); ++index)
      if (const PlanValue& value = plan.values[launch.arguments[index]]; value.op == Op::TensorMap) {
        const MappedMatrix& ids = plan.tensorMaps[value.a];
        room[count++] = {index,
                         {values[ids.address], values[ids.rows], values[ids.columns], values[ids.pitch],
                          values[ids.boxRows]}};
      }
    return room.first(count);
  }

  const Plan& plan;

private:
  /// Null for the absent gradient of an output.
  const TensorView* find(const PlanTensor& wanted, const Operands& operands) const {
    const auto list = wanted.isGradient ? operands.gradients : operands.tensors;
    const TensorView* view = wanted.tensor < std::ssize(list) ? list[wanted.tensor] : nullptr;
    const TensorDecl& tensor = graph.tensors[wanted.tensor];
    if (!view && (!wanted.isGradient || tensor.isInput))
      fail(ErrorKind::BadInput, "the tensor '{}' is missing",
           wanted.isGradient ? gradientName(tensor) : tensor.name);
    if (view && wanted.isGradient)
      checkGradient(graph, wanted.tensor, *view, sizes);
    return view;
  }

  int64_t evaluate(const PlanValue& value) const {
    const auto [op, a, b, c] = value;
    switch (op) {
    case Op::Constant: return a;
    case Op::Size: return sizes[a];
    case Op::Address: return addressOf(views[a] ? views[a]->data : executable.zeros);
    case Op::Stride: return views[a] ? views[a]->strides[b] : 0;
    case Op::Workspace: return addressOf(scratch.workspace.data());
    case Op::Saved: return addressOf(scratch.saved.data());
    case Op::Element: return bitsOf(*views[a]);
    case Op::Product:
      return bitsOfFloat(std::bit_cast<double>(b) * *static_cast<const float*>(views[a]->data));
    case Op::Quotient:
      return bitsOfFloat(std::bit_cast<double>(b) / *static_cast<const float*>(views[a]->data));
    case Op::ErrorWord: return addressOf(executable.errorWord.device);
    case Op::ErrorCode: return errorCodes[a];
    case Op::MayFault: return !executable.proofs[a].holds(graph, sizes, operands.tensors);
    case Op::TensorMap: return 0;
    case Op::Select: return values[a] ? values[b] : values[c];
    default: return arithmetic(op, values[a], values[b]);
    }
  }

  const Graph& graph;
  const Executable& executable;
  const Operands& operands;
  const std::vector<uint32_t>& errorCodes;
  Scratch scratch;
  std::array<std::byte, size_t{64} << 10> stack;
  std::pmr::monotonic_buffer_resource arena{stack.data(), stack.size()};
  std::pmr::vector<int64_t> sizes{graph.sizes.size(), &arena};
  std::pmr::vector<const TensorView*> views{plan.tensors.size(), &arena};
  std::pmr::vector<int64_t> values{plan.values.size(), &arena};
};

Executable::Executable(Graph graph, std::shared_ptr<const CompiledProgram> compiled,
                       std::shared_ptr<Device> device)
    : source(std::move(graph)), compiled(std::move(compiled)), owner(std::move(device)) {
  validateProgram(source, *this->compiled);
  if (program().target != owner->info().target)
    fail(ErrorKind::BadInput, "{} was compiled for {}, and the device is {}", source.file, program().target,
         owner->info().target);
  kernels = owner->load(program().kernels, this->compiled->objects);
  if (program().hasBackward)
    zeros = owner->zeroPage();
  errorWord = owner->errorWord();
  for (const bool backward : {false, true})
    for (const std::string& message : (backward ? program().backward : program().forward).errors)
      errorCodes[backward].push_back(codeOfError(message));
  for (const Node& node : source.nodes)
    proofs.emplace_back(source, node);
}

void Executable::wait(void* stream) const {
  owner->wait(stream);
  raisePending(errorWord);
}

void Executable::checkSequenceTables(const ViewMap& tensors) const {
  // Earlier kernels leave the tail of a packed row unwritten.
  samebits::checkSequenceTables(source, tensors, /*allowsTail=*/compiled->numerics >= 3);
}

ScratchSizes Executable::scratchSizes(Direction direction, const Operands& operands) const {
  return Evaluation(*this, direction, operands, {}).scratchSizes();
}

void Executable::launch(Direction direction, const Operands& operands, const Scratch& scratch,
                        void* stream) const {
  raisePending(errorWord);
  const Evaluation values(*this, direction, operands, scratch);
  requireScratch("workspace", scratch.workspace, values.scratchSizes().workspaceBytes);
  requireScratch("saved block", scratch.saved, values.scratchSizes().savedBytes);
  for (const Launch& launch : values.plan.launches) {
    const Kernel& kernel = program().kernels[launch.kernel];
    const int64_t x = values[launch.grid[0]], y = values[launch.grid[1]], z = values[launch.grid[2]];
    // What every target accepts.
    const int64_t widest = std::numeric_limits<uint32_t>::max() / std::max(kernel.threads, 2);
    if (!values.isEmpty(launch) && (x > widest || y > 65535 || z > 65535))
      fail(ErrorKind::BadInput, "{}: the tensors are too large: {} would need {} x {} x {} workgroups",
           source.file, kernel.symbol, x, y, z);
  }
  for (const Launch& launch : values.plan.launches) {
    if (values.isEmpty(launch))
      continue;
    std::array<int64_t, maxKernelArguments> arguments;
    std::ranges::transform(launch.arguments, arguments.begin(), [&](PlanValueId id) { return values[id]; });
    std::array<MapArgument, maxTensorMaps> maps;
    KernelLaunch request{.kernel = launch.kernel,
                         .arguments = std::span(arguments).first(launch.arguments.size()),
                         .stream = stream,
                         .maps = values.mapsOf(launch, maps)};
    std::ranges::transform(launch.grid, request.grid.begin(), [&](PlanValueId id) { return values[id]; });
    kernels->launch(request);
  }
}

} // namespace samebits::inline runtime
