#include "support/folder_lock.h"

#include "support/error.h"
#include "support/files.h"
#include "support/interrupt.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <thread>

namespace samebits {

namespace fs = std::filesystem;

// The lock is on a file, because NFS locks only what is open for writing.
FolderLock::FolderLock(const fs::path& folder) : path(folder / ".samebits-lock") {
  std::error_code error;
  for (fs::path each = folder; each.has_relative_path() && !fs::exists(each, error);
       each = each.parent_path())
    made.push_back(each);
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    checkInterrupt();
    if (fs::create_directories(folder, error); error) {
      removeEmptyFolders();
      fail(ErrorKind::BadInput, "{}: cannot make the folder: {}", folder.string(), error.message());
    }
    file = Descriptor(open(path.c_str(), O_CREAT | O_RDWR | O_NOFOLLOW | O_CLOEXEC, 0666));
    if (!file) {
      const int code = errno;
      if (code == ENOENT && !fs::exists(folder, error))
        continue;
      removeEmptyFolders();
      fail(code == ENOSPC || code == EDQUOT ? ErrorKind::Unavailable : ErrorKind::BadInput,
           "{}: cannot write: {}", folder.string(), std::generic_category().message(code));
    }
    // Whoever may write to the folder must be able to wait for it.
    fchmod(file.number(), 0666);
    held = flock(file.number(), LOCK_EX | LOCK_NB) == 0;
    // The last holder removes the file, so ours may have lost its name.
    if (held ? namesFile(path, file.number()) : errno != EWOULDBLOCK && errno != EINTR)
      return;
  }
}

FolderLock::~FolderLock() {
  unlink(path.c_str());
  file = Descriptor();
  removeEmptyFolders();
}

void FolderLock::removeEmptyFolders() const {
  for (const fs::path& folder : made)
    rmdir(folder.c_str());
}

} // namespace samebits
