#include "driver/cache.h"

#include "runtime/launch/bundle.h"
#include "support/checksum.h"
#include "support/files.h"
#include "support/spelling.h"
#include "support/system.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <sys/stat.h>
#include <unistd.h>

// An entry is a manifest and then the code objects, each after its length in 8 bytes. The key's checksum
// stands in the manifest in place of the graph, so that an entry cannot pass for another.

namespace samebits::inline driver {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view entrySuffix = ".samebits";
constexpr int64_t maxEntryBytes = int64_t{1} << 30;

void appendPart(std::string& entry, std::string_view part) {
  const uint64_t bytes = part.size();
  entry.append(reinterpret_cast<const char*>(&bytes), sizeof bytes).append(part);
}

std::string_view takePart(std::string_view& entry) {
  uint64_t bytes = 0;
  if (entry.size() >= sizeof bytes)
    std::memcpy(&bytes, entry.data(), sizeof bytes);
  if (entry.size() < sizeof bytes || bytes > entry.size() - sizeof bytes)
    fail(ErrorKind::BadInput, "the cache entry is cut short");
  const std::string_view part = entry.substr(sizeof bytes, bytes);
  entry.remove_prefix(sizeof bytes + bytes);
  return part;
}

/// An entry is code that we would run. Where anybody may write, as in /tmp, only our own and root's count.
bool isTrustedFile(const fs::path& path) {
  struct stat file{};
  struct stat folder{};
  if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode) ||
      stat(path.parent_path().c_str(), &folder) != 0)
    return false;
  return file.st_uid == geteuid() || file.st_uid == 0 || (folder.st_mode & S_IWOTH) == 0;
}

} // namespace

std::optional<DiskCache> DiskCache::fromEnvironment() {
  uint32_t megabytes = 1024;
  if (const auto text = environmentValue("SAMEBITS_CACHE_MAX_MB")) {
    const char* end = text->data() + text->size();
    if (const auto parsed = std::from_chars(text->data(), end, megabytes);
        parsed.ec != std::errc{} || parsed.ptr != end)
      fail(ErrorKind::BadInput, "SAMEBITS_CACHE_MAX_MB is {}, and must be a whole number", quote(*text));
  }
  std::optional<fs::path> folder = environmentValue("SAMEBITS_CACHE_DIR");
  if (const auto user = userCacheFolder(); user && !folder)
    folder = *user / "kernels";
  if (!folder || megabytes == 0)
    return std::nullopt;
  return DiskCache(*folder, int64_t{megabytes} << 20);
}

fs::path DiskCache::pathOf(std::string_view key) const {
  return root / checksumOf(key).append(entrySuffix);
}

std::shared_ptr<const CompiledProgram> DiskCache::find(std::string_view key) const {
  const fs::path path = pathOf(key);
  std::error_code ignored;
  if (!isTrustedFile(path))
    return nullptr;
  try {
    const std::string entry = readFile(path, maxEntryBytes);
    std::string_view rest = entry;
    const Bundle bundle = parseManifest(takePart(rest), path.string(), [&](size_t, const std::string&) {
      return std::string(takePart(rest));
    });
    if (bundle.graphText != checksumOf(key))
      return nullptr;
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    return bundle.compiled;
  } catch (const Error&) {
    return nullptr;
  }
}

void DiskCache::store(std::string_view key, const std::shared_ptr<const CompiledProgram>& compiled) const {
  std::string entry;
  appendPart(entry, printManifest({.graphText = checksumOf(key), .compiled = compiled}));
  for (const std::string& object : compiled->objects)
    appendPart(entry, object);
  std::error_code ignored;
  fs::create_directories(root, ignored);
  writeFileWhole(pathOf(key), entry);
  trim();
}

void DiskCache::trim() const {
  struct Entry {
    fs::file_time_type used;
    int64_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  const auto longAgo = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::error_code error;
  std::error_code gone;
  for (fs::directory_iterator file(root, error); !error && file != end(file); file.increment(error)) {
    const std::string name = file->path().filename();
    const Entry entry{file->last_write_time(gone), static_cast<int64_t>(file->file_size(gone)), *file};
    if (gone)
      continue;
    // The folder may hold the user's own files too.
    if (name.size() == 32 + entrySuffix.size() && name.ends_with(entrySuffix))
      entries.push_back(entry);
    else if (name.starts_with(".samebits-") && name.ends_with(".tmp") && entry.used < longAgo)
      fs::remove(entry.path, gone);
  }
  std::ranges::sort(entries, std::greater{}, &Entry::used);
  int64_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > maxBytes)
      fs::remove(entry.path, gone);
  }
}

} // namespace samebits::inline driver
