#pragma once

#include "driver/compile.h"
#include "runtime/device/backend.h"
#include "runtime/device/emulated_device.h"
#include "runtime/launch/staged_run.h"

namespace samebits::inline driver {

struct EngineOptions {
  BackendChoice backend;
  bool fast = false;
  std::string toolchain;
  bool useCache = true;
  /// Engines with copies of these options share it, if it is set.
  std::shared_ptr<RunningToolchain> running;
  emulator::Options emulator;
  /// Told what is running, and how far it has come. An exception from it stops the run.
  std::function<void(std::string_view what, double fraction)> progress;
};

/// What must not change a deterministic result. By default, nothing differs from the engine's options.
struct Variation {
  Staging staging;
  std::optional<uint64_t> scheduleSeed; ///< In the emulator.
  std::optional<uint32_t> computeUnits; ///< In the emulator.
  std::shared_ptr<Gpu> gpu;             ///< Another GPU of the same target.
};

/// Runs graphs on host tensors with one backend, compiling each graph once. Not thread-safe.
class Engine {
public:
  explicit Engine(EngineOptions options) : settings(std::move(options)) {}
  virtual ~Engine() = default;

  /// The outputs and, with `grad`, the gradients. `inputs` may hold `grad_X` for the outputs.
  /// Virtual, so that a checker can be shown a planted fault.
  virtual TensorMap run(const Graph& graph, const TensorMap& inputs, bool grad,
                        const Variation& variation = {});

  /// Not for the eager backend.
  const Compilation& compile(const Graph& graph, bool grad);
  /// Has `run` use this program, as from a bundle, in place of compiling.
  void adopt(const Graph& graph, bool grad, std::shared_ptr<const CompiledProgram> compiled);

  const EngineOptions& options() const { return settings; }
  Backend backend() const { return settings.backend.backend; }

private:
  std::shared_ptr<Device> deviceFor(const Variation& variation) const;

  EngineOptions settings;
  std::map<std::pair<std::string, bool>, Compilation> programs;
  std::shared_ptr<DecodedObjects> decoded = std::make_shared<DecodedObjects>();
};

} // namespace samebits::inline driver
