#include "driver/engine.h"

#include "driver/cache_key.h"
#include "runtime/eager/eager.h"

namespace samebits::inline driver {

const Compilation& Engine::compile(const Graph& graph, bool grad) {
  Compilation& program = programs[{structureOf(graph), grad}];
  if (!program.compiled)
    program = samebits::compile(graph, {.target = settings.backend.target,
                                        .backward = grad,
                                        .fast = settings.fast,
                                        .toolchain = settings.toolchain,
                                        .useCache = settings.useCache,
                                        .runsHere = true,
                                        .running = settings.running.get()});
  return program;
}

void Engine::adopt(const Graph& graph, bool grad, std::shared_ptr<const CompiledProgram> compiled) {
  validateProgram(graph, *compiled);
  auditProgram(*compiled);
  programs[{structureOf(graph), grad}] = {.compiled = std::move(compiled)};
}

std::shared_ptr<Device> Engine::deviceFor(const Variation& variation) const {
  if (backend() == Backend::Gpu)
    return variation.gpu ? variation.gpu : settings.backend.gpu;
  EmulatorSettings emulator{.options = settings.emulator, .progress = settings.progress};
  emulator.decoded = decoded;
  emulator.options.scheduleSeed = variation.scheduleSeed.value_or(emulator.options.scheduleSeed);
  emulator.options.computeUnits = variation.computeUnits.value_or(emulator.options.computeUnits);
  return std::make_shared<EmulatedDevice>(settings.backend.target, std::move(emulator));
}

TensorMap Engine::run(const Graph& graph, const TensorMap& inputs, bool grad, const Variation& variation) {
  if (backend() == Backend::Eager) {
    EagerOptions eager;
    if (settings.progress)
      eager.progress = [&](double fraction) { settings.progress("eager", fraction); };
    return runEager(graph, inputs, grad, eager);
  }
  const Executable executable(graph, compile(graph, grad).compiled, deviceFor(variation));
  return runOnDevice(executable, inputs, grad, variation.staging);
}

} // namespace samebits::inline driver
