#include "api/library/program.h"

#include "api/library/boundary.h"
#include "api/library/call.h"
#include "frontend/parse.h"
#include "runtime/binding.h"
#include "runtime/eager/eager.h"
#include "runtime/launch/bundle.h"

namespace samebits {
namespace {

Direction readDirection(const samebits_program& program, samebits_direction direction) {
  if (direction != SAMEBITS_FORWARD && direction != SAMEBITS_BACKWARD)
    fail(ErrorKind::BadInput, "the direction is neither SAMEBITS_FORWARD nor SAMEBITS_BACKWARD");
  if (direction == SAMEBITS_BACKWARD && !program.hasBackward)
    fail(ErrorKind::BadInput, "{} was compiled without its backward pass", program.graph.file);
  return direction == SAMEBITS_FORWARD ? Direction::Forward : Direction::Backward;
}

/// The bytes from a tensor's lowest element to its highest.
std::span<std::byte> footprintOf(const TensorView& view) {
  if (view.elementCount() == 0)
    return {};
  int64_t lowest = 0;
  int64_t highest = 0;
  for (size_t axis = 0; axis < view.shape.size(); ++axis)
    (view.strides[axis] < 0 ? lowest : highest) += (view.shape[axis] - 1) * view.strides[axis];
  const int64_t bytes = bytesOf(view.dtype);
  return {static_cast<std::byte*>(view.data) + lowest * bytes,
          static_cast<size_t>((highest - lowest + 1) * bytes)};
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
    shared.push_back(device.share(name, footprintOf(view)));
  program.executable->launch(direction, call.operands(), scratch);
  program.executable->wait();
}

void launch(const samebits_program& program, Direction direction, const Call& call,
            const samebits_scratch& blocks, void* stream) {
  call.requireUsable(direction);
  const Scratch scratch{
      {static_cast<std::byte*>(blocks.workspace), blocks.workspace ? blocks.workspace_bytes : 0},
      {static_cast<std::byte*>(blocks.saved), blocks.saved ? blocks.saved_bytes : 0}};
  if (program.backend == Backend::Gpu)
    program.executable->launch(direction, call.operands(), scratch, stream);
  else if (program.backend == Backend::Emulator)
    launchEmulated(program, direction, call, scratch);
  else if (direction == Direction::Forward)
    runEagerForward(program.graph, call.viewsByName());
  else
    runEagerBackward(program.graph, call.viewsByName());
}

samebits_program loadProgram(const std::string& folder, samebits_options options) {
  const Bundle bundle = readBundle(folder);
  const Program& program = bundle.compiled->program;
  requireBundleFits(program, folder, orEmpty(options.target), options.backward, options.fast);
  auditBundle(*bundle.compiled);
  options.backward = program.hasBackward;
  return makeProgram(parseGraph(bundle.graphText, "the graph of " + folder, /*isFromBundle=*/true),
                     bundle.compiled, chooseBackend(options, program.target), options);
}

} // namespace

samebits_options readOptions(const samebits_options* options) {
  return options ? readVersioned(*options, "SAMEBITS_OPTIONS_INIT") : samebits_options{};
}

BackendChoice chooseBackend(const samebits_options& options, const std::string& target) {
  return chooseBackend({.backend = orEmpty(options.backend), .target = target, .gpuIndex = options.device});
}

samebits_program makeProgram(const Graph& graph, std::shared_ptr<const CompiledProgram> compiled,
                             const BackendChoice& choice, const samebits_options& options) {
  samebits_program program{.graph = graph,
                           .backend = choice.backend,
                           .gpuIndex = options.device,
                           .hasBackward = options.backward != 0};
  if (choice.backend != Backend::Eager) {
    program.compiled = std::move(compiled);
    program.executable = std::make_unique<Executable>(
        graph, program.compiled, choice.gpu ? choice.gpu : openEmulator(choice.target, options));
  }
  return program;
}

} // namespace samebits

using namespace samebits;

samebits_status samebits_program_load(const char* folder, const samebits_options* options,
                                      samebits_program** program) {
  return create(program, [&] { return loadProgram(notNull(folder, "folder"), readOptions(options)); });
}

void samebits_program_free(samebits_program* program) {
  delete program;
}

const char* samebits_program_backend(const samebits_program* program) {
  return program ? nameOf(program->backend).data()
                 : ""; // NOLINT(bugprone-suspicious-stringview-data-usage): literals.
}

const char* samebits_program_target(const samebits_program* program) {
  return program && program->compiled ? program->compiled->program.target.c_str() : "";
}

const char* samebits_program_toolchain(const samebits_program* program) {
  return program && program->compiled ? program->compiled->toolchain.c_str() : "";
}

samebits_status samebits_tensor_shape(const samebits_program* program, const samebits_binding* bindings,
                                      size_t count, const char* name, DLDataType* dtype, int* rank,
                                      int64_t* shape) {
  return guarded([&] {
    const Call call(*notNull(program, "program"), bindings, count);
    const TensorDecl& tensor = program->graph.tensors[call.find(notNull(name, "name")).tensor];
    const std::vector<int64_t> extents = shapeOf(tensor, bindSizes(program->graph, call.viewsByName()));
    if (*notNull(rank, "rank") < std::ssize(extents))
      fail(ErrorKind::BadInput, "'{}' has rank {}, and `shape` has room for {}", name, extents.size(), *rank);
    if (!extents.empty())
      std::ranges::copy(extents, notNull(shape, "shape"));
    *rank = static_cast<int>(extents.size());
    *notNull(dtype, "dtype") = toDlpack(tensor.dtype);
  });
}

samebits_status samebits_scratch_sizes(const samebits_program* program, samebits_direction direction,
                                       const samebits_binding* bindings, size_t count,
                                       samebits_scratch* scratch) {
  return guarded([&] {
    const Call call(*notNull(program, "program"), bindings, count);
    const Direction which = readDirection(*program, direction);
    const ScratchSizes sizes =
        program->executable ? program->executable->scratchSizes(which, call.operands()) : ScratchSizes{};
    notNull(scratch, "scratch")->workspace_bytes = sizes.workspaceBytes;
    scratch->saved_bytes = sizes.savedBytes;
  });
}

samebits_status samebits_launch(const samebits_program* program, samebits_direction direction,
                                const samebits_binding* bindings, size_t count,
                                const samebits_scratch* scratch, void* stream) {
  return guarded([&] {
    const Call call(*notNull(program, "program"), bindings, count);
    launch(*program, readDirection(*program, direction), call, scratch ? *scratch : samebits_scratch{},
           stream);
  });
}
