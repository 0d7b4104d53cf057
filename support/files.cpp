#include "support/files.h"

#include "support/descriptor.h"
#include "support/error.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <fcntl.h>
#include <memory>
#include <random>
#include <sys/resource.h>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

namespace samebits {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

[[noreturn]] void failOnFile(std::string_view action, const std::filesystem::path& path, int code) {
  const bool outOfSpace = code == ENOSPC || code == EDQUOT || code == EFBIG;
  fail(outOfSpace ? ErrorKind::Unavailable : ErrorKind::BadInput, "{}: cannot {}: {}", path.string(), action,
       std::generic_category().message(code));
}

bool writePieces(const Descriptor& file, std::span<const std::string_view> pieces) {
  for (std::string_view piece : pieces) {
    while (!piece.empty()) {
      const ssize_t count = write(file.number(), piece.data(), piece.size());
      if (count < 0 && errno != EINTR)
        return false;
      piece.remove_prefix(std::max<ssize_t>(count, 0));
    }
  }
  return true;
}

/// A write past the limit would raise SIGXFSZ, which ends the host.
void requireWithinSizeLimit(const std::filesystem::path& path, std::span<const std::string_view> pieces) {
  uint64_t bytes = 0;
  for (const std::string_view piece : pieces)
    bytes += piece.size();
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur)
    fail(ErrorKind::Unavailable, "{}: cannot write {} bytes: the file size limit (ulimit -f) is {}",
         path.string(), bytes, limit.rlim_cur);
}

/// Writes a new file. Where the file system allows, it has no name until it is whole, so that a process that
/// is killed meanwhile leaves nothing.
bool writeDraft(const std::filesystem::path& draft, std::span<const std::string_view> pieces,
                const std::filesystem::path& model) {
  struct stat old{};
  const bool hasModel = stat(model.c_str(), &old) == 0;
  const mode_t mode = hasModel ? 0600 : 0666;
  Descriptor file(open((draft.parent_path() / ".").c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
  const std::string link = fmt::format("/proc/self/fd/{}", file.number());
  const bool unnamed = namesFile(link, file.number());
  if (!unnamed)
    file = Descriptor(open(draft.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
  if (!file || !writePieces(file, pieces))
    return false;
  // Only root may give a file away, and some file systems have no modes.
  if (hasModel) {
    std::ignore =
        fchown(file.number(), old.st_uid, old.st_gid) == 0 || fchown(file.number(), -1, old.st_gid) == 0;
    fchmod(file.number(), old.st_mode & 0777);
  }
  return fsync(file.number()) == 0 &&
         (!unnamed || linkat(AT_FDCWD, link.c_str(), AT_FDCWD, draft.c_str(), AT_SYMLINK_FOLLOW) == 0);
}

} // namespace

std::string readFile(const std::filesystem::path& path, int64_t maxBytes) {
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file)
    failOnFile("read", path, errno);
  std::string contents;
  std::array<char, 1 << 16> chunk{};
  while (const size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get())) {
    contents.append(chunk.data(), count);
    if (std::ssize(contents) > maxBytes)
      fail(ErrorKind::BadInput, "{}: the file is over the limit of {} bytes", path.string(), maxBytes);
  }
  if (std::ferror(file.get()))
    failOnFile("read", path, errno);
  return contents;
}

void writeFileWhole(const std::filesystem::path& path, std::span<const std::string_view> pieces,
                    const std::filesystem::path& model) {
  std::error_code ignored;
  const auto status = std::filesystem::status(path, ignored);
  // A rename would replace a device or a pipe, such as /dev/null, instead of writing to it.
  if (std::filesystem::is_other(status)) {
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!file || !writePieces(file, pieces))
      failOnFile("write", path, errno);
    return;
  }
  requireWithinSizeLimit(path, pieces);
  const bool replaces = std::filesystem::exists(status);
  // Another process may be replacing the file, so only a link is looked up again.
  const auto target =
      replaces && is_symlink(path, ignored) ? std::filesystem::canonical(path, ignored) : path;
  const auto draft =
      target.parent_path() / fmt::format(".samebits-{}-{:x}.tmp", getpid(), std::random_device{}());
  if (!writeDraft(draft, pieces, replaces ? target : model) ||
      std::rename(draft.c_str(), target.c_str()) != 0) {
    const int code = errno;
    std::filesystem::remove(draft, ignored);
    failOnFile("write", path, code);
  }
}

void writeFileWhole(const std::filesystem::path& path, std::string_view contents,
                    const std::filesystem::path& model) {
  writeFileWhole(path, std::span(&contents, 1), model);
}

bool namesFile(const std::filesystem::path& path, int descriptor) {
  struct stat named{};
  struct stat opened{};
  return stat(path.c_str(), &named) == 0 && fstat(descriptor, &opened) == 0 &&
         named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

} // namespace samebits
