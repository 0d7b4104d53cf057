#pragma once

#include "support/descriptor.h"

#include <filesystem>
#include <vector>

namespace samebits {

/// Makes a folder if need be, and keeps out others who lock it, in any thread or process. Afterwards it
/// removes the folders that it made, if they are empty.
class FolderLock {
public:
  /// Waits its turn.
  explicit FolderLock(const std::filesystem::path& folder);
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  /// False on a file system without locks, as Lustre can be. Others may then be writing too.
  bool isHeld() const { return held; }

private:
  void removeEmptyFolders() const;

  std::filesystem::path path;
  std::vector<std::filesystem::path> made; ///< The deepest first.
  Descriptor file;
  bool held = false;
};

} // namespace samebits
