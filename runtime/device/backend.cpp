#include "runtime/device/backend.h"

#include "support/system.h"
#include "support/targets.h"

namespace samebits::inline runtime {
namespace {

constexpr std::array<std::string_view, 3> backendNames{"gpu", "emulator", "eager"};
constexpr std::string_view defaultTarget = "gfx942";

std::string orEnvironment(const std::string& value, const char* variable) {
  return value.empty() ? environmentValue(variable).value_or("") : value;
}

std::string namedTarget(const std::string& target) {
  std::string name = orEnvironment(target, "SAMEBITS_TARGET");
  if (!name.empty())
    requireKnownTarget(name);
  return name;
}

Backend parseBackend(std::string_view name) {
  const auto* found = std::ranges::find(backendNames, name);
  if (found == backendNames.end())
    fail(ErrorKind::BadInput, "the backend {} is not gpu, emulator or eager{}", quote(name),
         suggestSpelling(name, {backendNames.begin(), backendNames.end()}));
  return static_cast<Backend>(found - backendNames.begin());
}

/// A GPU of `target`, or of any known target if that is empty. Otherwise null, with the reasons.
std::shared_ptr<Gpu> findGpu(const std::string& target, int index, std::string& reasons) {
  // A process that already uses CUDA, and not HIP, has its tensors there.
  const bool usesCuda = loadedLibrary("libcudart") && !loadedLibrary("libamdhip64");
  for (const Vendor vendor :
       usesCuda ? std::array{Vendor::Nvidia, Vendor::Amd} : std::array{Vendor::Amd, Vendor::Nvidia}) {
    if (!target.empty() && vendor != vendorOf(target))
      continue;
    try {
      std::shared_ptr<Gpu> gpu = openGpu(vendor, index);
      const DeviceInfo& info = gpu->info();
      if (target.empty() ? isKnownTarget(info.target) : info.target == target)
        return gpu;
      reasons += fmt::format("\nGPU {} ({}) is {}, not {}", index, info.name, info.target,
                             target.empty() ? "gfx942, gfx950 or sm_90" : target);
    } catch (const Error& error) {
      reasons += fmt::format("\n{}", error.what());
    }
  }
  return nullptr;
}

} // namespace

std::string_view nameOf(Backend backend) {
  return backendNames[static_cast<size_t>(backend)];
}

Vendor vendorOf(std::string_view target) {
  return isAmdTarget(target) ? Vendor::Amd : Vendor::Nvidia;
}

BackendChoice chooseBackend(const BackendRequest& request) {
  const std::string name = orEnvironment(request.backend, "SAMEBITS_BACKEND");
  BackendChoice choice{.backend = name.empty() ? Backend::Gpu : parseBackend(name),
                       .named = !name.empty(),
                       .target = namedTarget(request.target)};
  if (choice.backend == Backend::Gpu) {
    std::string reasons;
    choice.gpu = findGpu(choice.target, request.gpuIndex, reasons);
    if (choice.gpu) {
      choice.target = choice.gpu->info().target;
      return choice;
    }
    const bool beyondEmulator = request.withoutGpu == Backend::Emulator && choice.target == "sm_90";
    // Eager stands in for a machine that has no GPU, not for a wrong target or index.
    std::string ignored;
    if (choice.named || beyondEmulator || request.withoutGpu == Backend::Gpu ||
        (request.withoutGpu == Backend::Eager && findGpu("", 0, ignored)))
      fail(ErrorKind::Unavailable, "no usable GPU{}:{}",
           beyondEmulator ? ", and the emulator does not run sm_90" : "", reasons);
    choice.backend = request.withoutGpu;
    choice.whyNoGpu = reasons.substr(1);
  } else if (choice.backend == Backend::Emulator && choice.target.empty()) {
    std::string ignored;
    if (const auto gpu = findGpu("", request.gpuIndex, ignored); gpu && isAmdTarget(gpu->info().target))
      choice.target = gpu->info().target;
  }
  if (choice.target.empty())
    choice.target = defaultTarget;
  if (choice.backend == Backend::Emulator && !isAmdTarget(choice.target))
    fail(ErrorKind::BadInput, "the emulator runs gfx942 and gfx950, not {}", choice.target);
  return choice;
}

std::string chooseTarget(const std::string& target) {
  if (std::string name = namedTarget(target); !name.empty())
    return name;
  std::string ignored;
  const std::shared_ptr<Gpu> gpu = findGpu("", 0, ignored);
  return gpu ? gpu->info().target : std::string(defaultTarget);
}

} // namespace samebits::inline runtime
