#pragma once

#include "runtime/launch/compiled_program.h"

#include <filesystem>
#include <memory>

namespace samebits::inline driver {

/// Compiled programs on disk, one file each. Any number of processes may share the folder without locks,
/// as an entry appears whole or not at all, and is checked when it is read.
class DiskCache {
public:
  DiskCache(std::filesystem::path folder, int64_t maxBytes) : root(std::move(folder)), maxBytes(maxBytes) {}

  /// As SAMEBITS_CACHE_DIR and SAMEBITS_CACHE_MAX_MB say. None if the cap is 0, or there is no home.
  static std::optional<DiskCache> fromEnvironment();

  /// Null if the entry is missing or damaged, or is a stranger's in a folder that anybody may write to.
  std::shared_ptr<const CompiledProgram> find(std::string_view key) const;
  /// Then removes the least recently used entries beyond the cap. Throws if it cannot write.
  void store(std::string_view key, const std::shared_ptr<const CompiledProgram>& compiled) const;

  const std::filesystem::path& folder() const { return root; }

private:
  std::filesystem::path pathOf(std::string_view key) const;
  void trim() const;

  std::filesystem::path root;
  int64_t maxBytes;
};

} // namespace samebits::inline driver
