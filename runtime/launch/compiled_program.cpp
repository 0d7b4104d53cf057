#include "runtime/launch/compiled_program.h"

#include "runtime/device/device.h"
#include "support/targets.h"

#include <algorithm>
#include <utility>

namespace samebits::inline runtime {
namespace {

void require(bool holds, std::string_view subject) {
  if (!holds)
    fail(ErrorKind::BadInput, "the program has {} out of range", subject);
}

bool within(int64_t index, size_t count) {
  return index >= 0 && static_cast<size_t>(index) < count;
}

bool isValid(const Graph& graph, const Plan& plan, size_t position) {
  using enum PlanValue::Op;
  const auto [op, a, b, c] = plan.values[position];
  const auto isTensor = [&] { return within(a, plan.tensors.size()); };
  const auto tensor = [&]() -> const TensorDecl& { return graph.tensors[plan.tensors[a].tensor]; };
  switch (op) {
  case Constant:
  case Workspace:
  case Saved:
  case ErrorWord: return true;
  case Select: return within(a, position) && within(b, position) && within(c, position);
  case Size: return within(a, graph.sizes.size());
  case Address: return isTensor();
  case Stride: return isTensor() && within(b, tensor().shape.size());
  case Element: return isTensor() && tensor().onHost;
  case Product:
  case Quotient: return isTensor() && tensor().onHost && tensor().dtype == DType::F32;
  case ErrorCode: return within(a, plan.errors.size());
  case MayFault: return within(a, graph.nodes.size());
  case PlanValue::Op::TensorMap: return within(a, plan.tensorMaps.size());
  default: return within(a, position) && within(b, position);
  }
}

void validatePlan(const Graph& graph, const Program& program, const Plan& plan) {
  const auto isValue = [&](int64_t id) { return within(id, plan.values.size()); };
  for (const PlanTensor& tensor : plan.tensors)
    require(within(tensor.tensor, graph.tensors.size()), "a tensor");
  for (size_t position = 0; position < plan.values.size(); ++position)
    require(isValid(graph, plan, position), "an operand");
  for (const MappedMatrix& map : plan.tensorMaps)
    require(
        std::ranges::all_of(std::array{map.address, map.rows, map.columns, map.pitch, map.boxRows}, isValue),
        "a tensor map");
  for (const Requirement& requirement : plan.requirements)
    require(isValue(requirement.condition), "a condition");
  for (const Launch& launch : plan.launches) {
    require(within(launch.kernel, program.kernels.size()), "a kernel");
    require(std::ranges::all_of(launch.grid, isValue), "a grid");
    require(launch.arguments.size() <= maxKernelArguments, "a kernel's number of arguments");
    require(std::ranges::all_of(launch.arguments, isValue), "a kernel argument");
    const auto isMap = [&](PlanValueId id) { return plan.values[id].op == PlanValue::Op::TensorMap; };
    require(std::cmp_less_equal(std::ranges::count_if(launch.arguments, isMap), maxTensorMaps),
            "a kernel's number of tensor maps");
  }
  require(isValue(plan.workspaceBytes) && isValue(plan.savedBytes), "a size");
}

} // namespace

void validateProgram(const Graph& graph, const CompiledProgram& compiled) {
  const Program& program = compiled.program;
  requireKnownTarget(program.target);
  for (const Kernel& kernel : program.kernels) {
    require(within(kernel.module, compiled.objects.size()), "a code object");
    require(kernel.threads > 0 && kernel.threads <= 1024 && kernel.dynamicSharedBytes >= 0, "a workgroup");
  }
  validatePlan(graph, program, program.forward);
  if (program.hasBackward)
    validatePlan(graph, program, program.backward);
}

} // namespace samebits::inline runtime
