#include "api/program.h"

#include "api/boundary.h"
#include "api/host_launch.h"
#include "frontend/parse.h"
#include "runtime/binding.h"
#include "runtime/launch/bundle.h"
#include "support/interrupt.h"

namespace samebits::inline api {
namespace {

Direction readDirection(const samebits_program& program, samebits_direction direction) {
  if (direction != SAMEBITS_FORWARD && direction != SAMEBITS_BACKWARD)
    fail(ErrorKind::BadInput, "the direction is neither SAMEBITS_FORWARD nor SAMEBITS_BACKWARD");
  if (direction == SAMEBITS_BACKWARD && !program.hasBackward)
    fail(ErrorKind::BadInput, "{} was compiled without its backward pass", program.graph.file);
  return direction == SAMEBITS_FORWARD ? Direction::Forward : Direction::Backward;
}

void launch(const samebits_program& program, Direction direction, const Call& call,
            const samebits_scratch& blocks, void* stream) {
  const Scratch scratch{
      {static_cast<std::byte*>(blocks.workspace), blocks.workspace ? blocks.workspace_bytes : 0},
      {static_cast<std::byte*>(blocks.saved), blocks.saved ? blocks.saved_bytes : 0}};
  call.requireUsable(direction, scratch);
  if (program.backend == Backend::Gpu)
    program.executable->launch(direction, call.operands(), scratch, stream);
  else if (program.backend == Backend::Emulator)
    launchEmulated(program, direction, call, scratch);
  else
    launchEager(program, direction, call, scratch);
}

/// Eager would ignore the bundle's kernels and give other bits, so it has to be asked for.
BackendChoice chooseBundlesBackend(const samebits_options& options, const std::string& folder,
                                   const std::string& target) {
  try {
    return chooseBackend(options, target, Backend::Gpu);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unavailable)
      throw;
    fail(error.kind(),
         "{} holds kernels for {}; to run its graph on the CPU, with other bits, name the backend \"eager\". "
         "There is {}",
         folder, target, error.what());
  }
}

samebits_program loadProgram(const std::string& folder, samebits_options options) {
  const Bundle bundle = readBundle(folder);
  const Program& program = bundle.compiled->program;
  requireBundleFits(program, folder, orEmpty(options.target), options.backward, options.fast);
  auditBundle(*bundle.compiled);
  options.backward = program.hasBackward;
  return makeProgram(parseGraph(bundle.graphText, "the graph of " + folder, /*isFromBundle=*/true),
                     bundle.compiled, chooseBundlesBackend(options, folder, program.target), options);
}

} // namespace

void Interrupter::run(const std::function<void()>& work) const {
  if (hook)
    runInterruptibly(work, [this] { return hook(context) != 0; });
  else
    work();
}

samebits_options readOptions(const samebits_options* options) {
  return options ? readVersioned(*options, "SAMEBITS_OPTIONS_INIT") : samebits_options{};
}

BackendChoice chooseBackend(const samebits_options& options, const std::string& target, Backend withoutGpu) {
  return runtime::chooseBackend({.backend = orEmpty(options.backend),
                                 .target = target,
                                 .gpuIndex = options.device,
                                 .withoutGpu = withoutGpu});
}

samebits_program makeProgram(const Graph& graph, std::shared_ptr<const CompiledProgram> compiled,
                             const BackendChoice& choice, const samebits_options& options) {
  samebits_program program{.graph = graph,
                           .interrupter = Interrupter(options),
                           .backend = choice.backend,
                           .whyNoGpu = choice.whyNoGpu,
                           .gpuIndex = options.device,
                           .hasBackward = options.backward != 0};
  if (choice.backend != Backend::Eager) {
    program.compiled = std::move(compiled);
    program.executable = std::make_unique<Executable>(
        graph, program.compiled, choice.gpu ? choice.gpu : openEmulator(choice.target, options));
  }
  return program;
}

} // namespace samebits::inline api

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

int samebits_program_numerics_version(const samebits_program* program) {
  return program && program->compiled ? program->compiled->numerics : 0;
}

int samebits_program_is_deterministic(const samebits_program* program) {
  return program && (!program->compiled || program->compiled->program.deterministic);
}

samebits_status samebits_tensor_shape(const samebits_program* program, const samebits_binding* bindings,
                                      size_t count, const char* name, DLDataType* dtype, int* rank,
                                      int64_t* shape) {
  return guarded(
      [&] {
        const Call call(*notNull(program, "program"), bindings, count);
        const TensorDecl& tensor = program->graph.tensors[call.find(notNull(name, "name")).tensor];
        const std::vector<int64_t> extents = shapeOf(tensor, bindSizes(program->graph, call.viewsByName()));
        if (*notNull(rank, "rank") < std::ssize(extents))
          fail(ErrorKind::BadInput, "'{}' has rank {}, and `shape` has room for {}", name, extents.size(),
               *rank);
        if (!extents.empty())
          std::ranges::copy(extents, notNull(shape, "shape"));
        *rank = static_cast<int>(extents.size());
        *notNull(dtype, "dtype") = toDlpack(tensor.dtype);
      },
      placesOf(program));
}

samebits_status samebits_scratch_sizes(const samebits_program* program, samebits_direction direction,
                                       const samebits_binding* bindings, size_t count,
                                       samebits_scratch* scratch) {
  return guarded(
      [&] {
        const Call call(*notNull(program, "program"), bindings, count);
        const Direction which = readDirection(*program, direction);
        const ScratchSizes sizes = program->executable
                                       ? program->executable->scratchSizes(which, call.operands())
                                       : eagerScratchSizes(*program, which, call);
        notNull(scratch, "scratch")->workspace_bytes = sizes.workspaceBytes;
        scratch->saved_bytes = sizes.savedBytes;
      },
      placesOf(program));
}

samebits_status samebits_launch(const samebits_program* program, samebits_direction direction,
                                const samebits_binding* bindings, size_t count,
                                const samebits_scratch* scratch, void* stream) {
  return guarded(
      [&] {
        const Call call(*notNull(program, "program"), bindings, count);
        launch(*program, readDirection(*program, direction), call, scratch ? *scratch : samebits_scratch{},
               stream);
      },
      placesOf(program));
}

samebits_status samebits_wait(const samebits_program* program, void* stream) {
  return guarded(
      [&] {
        if (notNull(program, "program")->executable)
          program->executable->wait(stream);
      },
      placesOf(program));
}
