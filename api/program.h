#pragma once

#include "api/places.h"
#include "runtime/device/backend.h"
#include "runtime/launch/executable.h"
#include "samebits/samebits.h"

namespace samebits::inline api {

/// The caller's hook, from samebits_options.
class Interrupter {
public:
  explicit Interrupter(const samebits_options& options)
      : hook(options.interrupt), context(options.interrupt_context) {}

  /// With a hook, `work` runs on another thread.
  void run(const std::function<void()>& work) const;

private:
  int (*hook)(void*);
  void* context;
};

} // namespace samebits::inline api

// NOLINTNEXTLINE(readability-identifier-naming): the C API names it.
struct samebits_program {
  samebits::Graph graph;
  samebits::Places places;
  samebits::Interrupter interrupter;
  samebits::Backend backend = samebits::Backend::Eager;
  std::string whyNoGpu;
  int gpuIndex = 0;
  bool hasBackward = false;
  std::shared_ptr<const samebits::CompiledProgram> compiled; ///< Null for eager, as is the executable.
  std::unique_ptr<samebits::Executable> executable;
};

namespace samebits::inline api {

samebits_options readOptions(const samebits_options* options);
BackendChoice chooseBackend(const samebits_options& options, const std::string& target, Backend withoutGpu);

/// `compiled` is not needed for eager.
samebits_program makeProgram(const Graph& graph, std::shared_ptr<const CompiledProgram> compiled,
                             const BackendChoice& choice, const samebits_options& options);

// These two need LLVM, so libsamebits and libsamebits_runtime each define their own.
std::shared_ptr<Device> openEmulator(const std::string& target, const samebits_options& options);
void auditBundle(const CompiledProgram& compiled);

} // namespace samebits::inline api
