// What samebits asks of the operating system: its environment, its own location and shared libraries.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace samebits {

/// An empty variable counts as unset.
std::optional<std::string> environmentValue(const char* name);

/// The folders of a variable such as PATH.
std::vector<std::filesystem::path> searchPath(const char* name);

/// `$XDG_CACHE_HOME/samebits` or `~/.cache/samebits`.
std::optional<std::filesystem::path> userCacheFolder();

/// The folder of the program or shared library that this code is linked into.
const std::filesystem::path& ownFolder();

/// The first library that this process has loaded whose name is `stem`, then `.so` or a wheel's `-hash`.
std::optional<std::filesystem::path> loadedLibrary(std::string_view stem);

/// Where the user's ROCm or CUDA keeps its libraries, the most specific first, then the system's folders. The
/// ROCm that the process has loaded, or that its PyTorch would load, comes before all others.
std::vector<std::filesystem::path> rocmLibraryFolders();
std::vector<std::filesystem::path> cudaLibraryFolders();

/// Each `STEM.so.N` in the folder, the newest first, and then `STEM.so`.
std::vector<std::filesystem::path> findLibraries(const std::filesystem::path& folder, std::string_view stem);
/// The first of those.
std::optional<std::filesystem::path> findLibrary(const std::filesystem::path& folder, std::string_view stem);

/// A library that stays loaded for good, as GPU runtimes cannot be unloaded safely.
class SharedLibrary {
public:
  /// Takes the first that loads. A failure is Error(Unavailable), and lists each path tried.
  SharedLibrary(std::string_view description, std::span<const std::string> candidates);

  const std::string& path() const { return loadedPath; }

  template <typename Function> void resolve(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(addressOf(symbol));
  }

private:
  void* addressOf(const char* symbol) const;

  void* handle = nullptr;
  std::string loadedPath;
};

} // namespace samebits
