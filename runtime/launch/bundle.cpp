#include "runtime/launch/bundle.h"

#include "support/files.h"
#include "support/spelling.h"

#include <algorithm>

namespace samebits {
namespace {

namespace fs = std::filesystem;

constexpr int64_t maxFileBytes = int64_t{256} << 20;

} // namespace

void writeBundle(const fs::path& folder, const Bundle& bundle) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error)
    fail(ErrorKind::BadInput, "{}: cannot make the folder: {}", folder.string(), error.message());
  const fs::path manifestPath = folder / "manifest.json";
  const bool replaces = fs::exists(manifestPath, error);
  const std::string oldManifest = replaces ? readFile(manifestPath, maxFileBytes) : "";
  if (!oldManifest.empty() && oldManifest.find("\"samebits-bundle\"") == std::string::npos)
    fail(ErrorKind::BadInput, "{} is not a bundle's manifest, so it was left alone; choose another folder",
         manifestPath.string());

  // Objects are named by their contents, so the old bundle is whole until the manifest is renamed.
  std::vector<std::string> names;
  for (size_t module = 0; module < bundle.compiled->objects.size(); ++module)
    writeFileWhole(folder / names.emplace_back(objectFileName(*bundle.compiled, module)),
                   bundle.compiled->objects[module]);
  writeFileWhole(manifestPath, printManifest(bundle));

  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    const bool isObject = name.starts_with("kernels") && (name.ends_with(".co") || name.ends_with(".cubin"));
    if (isObject && oldManifest.find('"' + name + '"') != std::string::npos &&
        std::ranges::count(names, name) == 0)
      fs::remove(entry, error);
  }
}

Bundle readBundle(const fs::path& folder) {
  const fs::path path = folder / "manifest.json";
  return parseManifest(readFile(path, maxFileBytes), path.string(), [&](size_t, const std::string& name) {
    return readFile(folder / name, maxFileBytes);
  });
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

} // namespace samebits
