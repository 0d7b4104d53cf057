#include "codegen/toolchain/toolchain.h"

#include "support/system.h"
#include "support/targets.h"

#include <charconv>
#include <dlfcn.h>
#include <sys/stat.h>

namespace samebits::inline codegen {
namespace {

namespace fs = std::filesystem;

void add(std::vector<Toolchain>& found, Toolchain toolchain) {
  std::error_code ignored;
  const auto isSame = [&](const Toolchain& other) {
    return fs::equivalent(other.path, toolchain.path, ignored);
  };
  if (std::ranges::none_of(found, isSame))
    found.push_back(std::move(toolchain));
}

void addLibraries(std::vector<Toolchain>& found, const std::string& name,
                  const std::vector<fs::path>& folders) {
  for (const fs::path& folder : folders)
    for (const fs::path& library : findLibraries(folder, "lib" + name))
      add(found, {.name = name, .path = library});
}

/// The major version of CUDA that the driver supports, or 0 without a driver. This does not initialise it.
int driverMajorVersion() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  auto* getVersion = reinterpret_cast<int (*)(int*)>(driver ? dlsym(driver, "cuDriverGetVersion") : nullptr);
  int version = 0;
  return getVersion && getVersion(&version) == 0 ? version / 1000 : 0;
}

/// A driver loads the cubins of its own major version of CUDA, and of older ones. Those NVRTCs go first.
void addNvrtcs(std::vector<Toolchain>& found) {
  addLibraries(found, "nvrtc", cudaLibraryFolders());
  const int driver = driverMajorVersion();
  for (Toolchain& nvrtc : found) {
    const std::string release = releaseOf(nvrtc.path);
    int major = 0;
    std::from_chars(release.data(), release.data() + release.size(), major);
    if (driver > 0 && major > driver)
      nvrtc.whyNotLoadable = fmt::format(
          "{} is of CUDA {}, and the driver loads code of CUDA {} at most: "
          "pip install nvidia-cuda-nvrtc{}, or set CUDA_HOME to such a toolkit",
          nvrtc.path.string(), major, driver, driver < 13 ? "-cu12" : fmt::format("=={}.*", driver));
  }
  std::ranges::stable_partition(found, [](const Toolchain& each) { return each.whyNotLoadable.empty(); });
}

/// A tree that samebits-get-hiprtc made from Debian's packages.
void addPrivateHiprtc(std::vector<Toolchain>& found, const fs::path& tree) {
  std::error_code ignored;
  const fs::path debian = fs::weakly_canonical(tree, ignored) / "usr/lib/x86_64-linux-gnu";
  if (const auto library = findLibrary(debian, "libhiprtc"))
    add(found, {.name = "hiprtc", .path = *library, .loader = debian / "ld-linux-x86-64.so.2"});
}

void addClang(std::vector<Toolchain>& found) {
  std::error_code ignored;
  if (const fs::path own = ownFolder() / "../bin/samebits-clang"; fs::exists(own, ignored))
    return add(found, {.name = "clang", .path = own.lexically_normal()});
  std::vector<fs::path> folders = searchPath("PATH");
#ifdef SAMEBITS_LLVM_TOOLS
  folders.emplace_back(SAMEBITS_LLVM_TOOLS);
#endif
  for (const fs::path& folder : folders)
    if (fs::exists(folder / "clang-22", ignored))
      return add(found, {.name = "clang", .path = folder / "clang-22"});
}

std::string describeFile(const fs::path& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return fmt::format("{} {} {};", path.string(), status.st_size, status.st_mtime);
}

} // namespace

std::vector<Toolchain> findToolchains(std::string_view target, std::string_view name) {
  requireKnownTarget(target);
  const bool fits = isAmdTarget(target) ? name == "hiprtc" || name == "clang" : name == "nvrtc";
  if (!name.empty() && !fits)
    fail(ErrorKind::BadInput, "the toolchain for {} is {}, not {}", target,
         isAmdTarget(target) ? "hiprtc or clang" : "nvrtc", quote(name));
  std::vector<Toolchain> found;
  if (isAmdTarget(target)) {
    addLibraries(found, "hiprtc", rocmLibraryFolders());
    addPrivateHiprtc(found, ownFolder() / "../lib/samebits/hiprtc");
    if (const auto cache = userCacheFolder())
      addPrivateHiprtc(found, *cache / "hiprtc");
    addClang(found);
  } else {
    addNvrtcs(found);
  }
  std::erase_if(found, [&](const Toolchain& each) { return !name.empty() && each.name != name; });
  return found;
}

std::string releaseOf(const fs::path& library) {
  std::error_code ignored;
  const std::string name = fs::canonical(library, ignored).filename();
  const size_t suffix = name.find(".so.");
  return suffix == std::string::npos ? "" : name.substr(suffix + 4);
}

std::string fingerprintOf(const Toolchain& toolchain) {
  std::string text = describeFile(toolchain.path);
  // hiprtc only drives the compiler, which is in comgr and can be upgraded apart.
  if (toolchain.name == "hiprtc")
    if (const auto comgr = findLibrary(toolchain.path.parent_path(), "libamd_comgr"))
      text += describeFile(*comgr);
  return text;
}

std::string_view installAdvice(std::string_view target) {
  if (isAmdTarget(target))
    return "install ROCm 6.4 or later and set ROCM_PATH, or run samebits-get-hiprtc, which unpacks hiprtc "
           "into your cache folder";
  return "install the CUDA toolkit, 12 or later, and set CUDA_HOME, or pip install nvidia-cuda-nvrtc-cu12";
}

} // namespace samebits::inline codegen
