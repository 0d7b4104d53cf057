#include "support/system.h"

#include "support/error.h"

#include <cstdlib>
#include <dlfcn.h>
#include <link.h>
#include <sstream>

namespace samebits {
namespace {

namespace fs = std::filesystem;

constexpr int newestSoVersion = 16;

/// The folders where Python packages may lie: beside the PyTorch that is loaded, those that the `samebits`
/// script names, and beside our own package.
std::vector<fs::path> sitePackages() {
  std::vector<fs::path> folders = searchPath("SAMEBITS_SITE_PACKAGES");
  if (const auto torch = loadedLibrary("libtorch_cpu"))
    folders.insert(folders.begin(), torch->parent_path().parent_path().parent_path());
  folders.push_back(ownFolder().parent_path().parent_path());
  return folders;
}

void addWheels(std::vector<fs::path>& folders, std::initializer_list<const char*> wheels) {
  for (const fs::path& site : sitePackages())
    for (const char* wheel : wheels)
      folders.push_back(site / wheel);
}

std::vector<fs::path> libraryFolders(std::vector<fs::path> folders, std::initializer_list<const char*> homes,
                                     const char* usualHome, const char* subfolder,
                                     std::initializer_list<const char*> wheels) {
  for (const char* name : homes)
    if (const auto home = environmentValue(name))
      folders.push_back(fs::path(*home) / subfolder);
  for (const fs::path& folder : searchPath("LD_LIBRARY_PATH"))
    folders.push_back(folder);
  addWheels(folders, wheels);
  folders.push_back(fs::path(usualHome) / subfolder);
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

std::optional<fs::path> loadedLibrary(std::string_view stem) {
  struct Search {
    std::string_view stem;
    const char* found = nullptr;
  } search{stem};
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) {
        auto& [wanted, found] = *static_cast<Search*>(data);
        std::string_view name = library->dlpi_name;
        name.remove_prefix(name.rfind('/') + 1);
        if (name.starts_with(wanted) && name.find_first_of(".-") == wanted.size())
          found = library->dlpi_name;
        return found ? 1 : 0;
      },
      &search);
  return search.found ? std::optional<fs::path>(search.found) : std::nullopt;
}

std::vector<fs::path> rocmLibraryFolders() {
  const auto wheels = {"torch/lib", "_rocm_sdk_core/lib"};
  std::vector<fs::path> first;
  if (const auto runtime = loadedLibrary("libamdhip64"))
    first.push_back(runtime->parent_path());
  // Python may yet import PyTorch, which loads its own runtime whatever ROCM_PATH says.
  if (dlsym(RTLD_DEFAULT, "Py_IsInitialized"))
    addWheels(first, wheels);
  return libraryFolders(first, {"ROCM_PATH", "HIP_PATH"}, "/opt/rocm", "lib", wheels);
}

std::vector<fs::path> cudaLibraryFolders() {
  return libraryFolders({}, {"CUDA_HOME", "CUDA_PATH"}, "/usr/local/cuda", "lib64",
                        {"nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"});
}

std::vector<fs::path> findLibraries(const fs::path& folder, std::string_view stem) {
  std::vector<fs::path> found;
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored))
    return found;
  for (int version = newestSoVersion; version >= 0; --version) {
    fs::path path = folder / (version ? fmt::format("{}.so.{}", stem, version) : fmt::format("{}.so", stem));
    if (fs::exists(path, ignored))
      found.push_back(std::move(path));
  }
  return found;
}

std::optional<fs::path> findLibrary(const fs::path& folder, std::string_view stem) {
  const std::vector<fs::path> found = findLibraries(folder, stem);
  return found.empty() ? std::nullopt : std::optional(found.front());
}

SharedLibrary::SharedLibrary(std::string_view description, std::span<const std::string> candidates) {
  std::string failures;
  for (const std::string& candidate : candidates) {
    handle = dlopen(candidate.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle) {
      loadedPath = candidate;
      return;
    }
    const char* reason = dlerror();
    failures += fmt::format("\n  {}", reason ? reason : candidate);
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
