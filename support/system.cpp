#include "support/system.h"

#include "support/error.h"

#include <cstdlib>
#include <dlfcn.h>
#include <sstream>

namespace samebits {
namespace {

namespace fs = std::filesystem;

constexpr int newestSoVersion = 16;

std::vector<fs::path> libraryFolders(std::initializer_list<const char*> homes, const char* usualHome,
                                     const char* subfolder, std::initializer_list<const char*> wheels) {
  std::vector<fs::path> folders;
  for (const char* name : homes)
    if (const auto home = environmentValue(name))
      folders.push_back(fs::path(*home) / subfolder);
  for (const fs::path& folder : searchPath("LD_LIBRARY_PATH"))
    folders.push_back(folder);
  folders.push_back(fs::path(usualHome) / subfolder);
  // When installed as a Python package, we are two folders below site-packages.
  for (const char* wheel : wheels)
    folders.push_back(ownFolder().parent_path().parent_path() / wheel);
  if (const auto conda = environmentValue("CONDA_PREFIX"))
    folders.push_back(fs::path(*conda) / "lib");
  folders.insert(folders.end(), {"/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"});
  return folders;
}

} // namespace

std::optional<std::string> environmentValue(const char* name) {
  const char* value = std::getenv(name);
  if (!value || !*value)
    return std::nullopt;
  return value;
}

std::vector<fs::path> searchPath(const char* name) {
  std::vector<fs::path> folders;
  std::istringstream list(environmentValue(name).value_or(""));
  for (std::string folder; std::getline(list, folder, ':');)
    if (!folder.empty())
      folders.emplace_back(folder);
  return folders;
}

std::optional<fs::path> userCacheFolder() {
  if (const auto cache = environmentValue("XDG_CACHE_HOME"))
    return fs::path(*cache) / "samebits";
  if (const auto home = environmentValue("HOME"))
    return fs::path(*home) / ".cache/samebits";
  return std::nullopt;
}

const fs::path& ownFolder() {
  static const fs::path folder = [] {
    Dl_info info{};
    dladdr(&newestSoVersion, &info);
    // For a program, dladdr gives argv[0], which need not be a path.
    const bool isLibrary =
        info.dli_fname && fs::path(info.dli_fname).filename().string().find(".so") != std::string::npos;
    std::error_code ignored;
    return fs::canonical(isLibrary ? info.dli_fname : "/proc/self/exe", ignored).parent_path();
  }();
  return folder;
}

std::vector<fs::path> rocmLibraryFolders() {
  return libraryFolders({"ROCM_PATH", "HIP_PATH"}, "/opt/rocm", "lib", {"torch/lib"});
}

std::vector<fs::path> cudaLibraryFolders() {
  return libraryFolders({"CUDA_HOME", "CUDA_PATH"}, "/usr/local/cuda", "lib64",
                        {"nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"});
}

std::optional<fs::path> findLibrary(const fs::path& folder, std::string_view stem) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored))
    return std::nullopt;
  for (int version = newestSoVersion; version >= 0; --version) {
    fs::path path = folder / (version ? fmt::format("{}.so.{}", stem, version) : fmt::format("{}.so", stem));
    if (fs::exists(path, ignored))
      return path;
  }
  return std::nullopt;
}

SharedLibrary::SharedLibrary(std::string_view description, std::span<const std::string> candidates) {
  std::string failures;
  for (const int onlyIfLoaded : {RTLD_NOLOAD, 0}) {
    for (const std::string& candidate : candidates) {
      handle = dlopen(candidate.c_str(), RTLD_LAZY | RTLD_LOCAL | onlyIfLoaded);
      if (handle) {
        loadedPath = candidate;
        return;
      }
      const char* reason = dlerror();
      if (!onlyIfLoaded)
        failures += fmt::format("\n  {}", reason ? reason : candidate);
    }
  }
  fail(ErrorKind::Unavailable, "cannot load {}:{}", description, failures);
}

void* SharedLibrary::addressOf(const char* symbol) const {
  void* address = dlsym(handle, symbol);
  if (!address)
    fail(ErrorKind::Unavailable, "{} lacks {}; it may be too old", loadedPath, symbol);
  return address;
}

} // namespace samebits
