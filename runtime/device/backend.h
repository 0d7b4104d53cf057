#pragma once

#include "runtime/device/gpu.h"

namespace samebits::inline runtime {

enum class Backend : uint8_t { Gpu, Emulator, Eager };

/// "gpu", "emulator" or "eager".
std::string_view nameOf(Backend backend);

/// What the user asked for. Empty names come from SAMEBITS_BACKEND and SAMEBITS_TARGET, if those are set.
struct BackendRequest {
  std::string backend;
  std::string target;
  int gpuIndex = 0;
  Backend withoutGpu = Backend::Eager; ///< Used if no backend is named and there is no GPU.
};

struct BackendChoice {
  Backend backend = Backend::Eager;
  bool named = false; ///< A named backend never falls back.
  std::string target;
  std::shared_ptr<Gpu> gpu; ///< With Backend::Gpu.
  std::string whyNoGpu;     ///< Set if a GPU was looked for in vain.
};

BackendChoice chooseBackend(const BackendRequest& request);

/// `target`, or SAMEBITS_TARGET, or that of the GPU present, or gfx942.
std::string chooseTarget(const std::string& target);

Vendor vendorOf(std::string_view target);

} // namespace samebits::inline runtime
