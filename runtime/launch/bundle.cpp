#include "runtime/launch/bundle.h"

#include "support/files.h"
#include "support/folder_lock.h"
#include "support/spelling.h"

#include <algorithm>
#include <fcntl.h>

namespace samebits::inline runtime {
namespace {

namespace fs = std::filesystem;

constexpr int64_t maxFileBytes = int64_t{256} << 20;
constexpr int mostAttempts = 1000;

/// Empty if there is none.
std::string readOldManifest(const fs::path& path) {
  std::error_code ignored;
  std::string text = fs::exists(path, ignored) ? readFile(path, maxFileBytes) : "";
  if (!text.empty() && text.find("\"samebits-bundle\"") == std::string::npos)
    fail(ErrorKind::BadInput, "{} is not a bundle's manifest, so it was left alone; choose another folder",
         path.string());
  return text;
}

void removeOldObjects(const fs::path& folder, const std::string& oldManifest, const std::string& manifest) {
  std::error_code error;
  std::error_code ignored;
  for (fs::directory_iterator file(folder, error); !error && file != end(file); file.increment(error)) {
    const std::string name = file->path().filename();
    const auto isIn = [&](const std::string& text) {
      return text.find('"' + name + '"') != std::string::npos;
    };
    const bool isObject = name.starts_with("kernels") && (name.ends_with(".co") || name.ends_with(".cubin"));
    if (isObject && isIn(oldManifest) && !isIn(manifest))
      fs::remove(*file, ignored);
  }
}

} // namespace

// Objects are named by their contents, so the old bundle is whole until the manifest is renamed. Only
// removing an object can harm another writer, so that needs the lock.
void writeBundle(const fs::path& folder, const Bundle& bundle) {
  const std::string manifest = printManifest(bundle);
  const fs::path manifestPath = folder / "manifest.json";
  const FolderLock lock(folder);
  const std::string oldManifest = readOldManifest(manifestPath);
  std::vector<fs::path> added;
  std::error_code ignored;
  try {
    for (size_t module = 0; module < bundle.compiled->objects.size(); ++module) {
      const fs::path path = folder / objectFileName(*bundle.compiled, module);
      if (lock.isHeld() && !fs::exists(path, ignored))
        added.push_back(path);
      writeFileWhole(path, bundle.compiled->objects[module], manifestPath);
    }
    writeFileWhole(manifestPath, manifest);
  } catch (...) {
    for (const fs::path& path : added)
      fs::remove(path, ignored);
    throw;
  }
  if (lock.isHeld())
    removeOldObjects(folder, oldManifest, manifest);
}

// A reader takes no lock, as it may not be able to write. It starts again if a writer has overtaken it.
Bundle readBundle(const fs::path& folder) {
  const fs::path path = folder / "manifest.json";
  for (int attempt = 1;; ++attempt) {
    const Descriptor opened(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    try {
      return parseManifest(readFile(path, maxFileBytes), path.string(), [&](size_t, const std::string& name) {
        return readFile(folder / name, maxFileBytes);
      });
    } catch (const Error&) {
      if (!opened || namesFile(path, opened.number()) || attempt == mostAttempts)
        throw;
    }
  }
}

void requireBundleFits(const Program& program, std::string_view folder, std::string_view target,
                       bool backward, bool fast) {
  if (!target.empty() && target != program.target)
    fail(ErrorKind::BadInput, "{} was compiled for {}, not {}", folder, program.target, quote(target));
  if (backward && !program.hasBackward)
    fail(ErrorKind::BadInput, "{} has no backward pass; compile it with --grad", folder);
  if (fast && program.deterministic)
    fail(ErrorKind::BadInput, "{} is deterministic; give --fast when compiling it", folder);
}

} // namespace samebits::inline runtime
