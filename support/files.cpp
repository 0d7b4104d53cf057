#include "support/files.h"

#include "support/error.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>
#include <unistd.h>

namespace samebits {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

[[noreturn]] void failOnFile(std::string_view action, const std::filesystem::path& path, int code) {
  const bool outOfSpace = code == ENOSPC || code == EDQUOT;
  fail(outOfSpace ? ErrorKind::Unavailable : ErrorKind::BadInput, "{}: cannot {}: {}", path.string(), action,
       std::generic_category().message(code));
}

bool writePieces(std::FILE* file, std::span<const std::string_view> pieces) {
  for (const std::string_view piece : pieces)
    if (!piece.empty() && std::fwrite(piece.data(), 1, piece.size(), file) != piece.size())
      return false;
  return std::fflush(file) == 0;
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

void writeFileWhole(const std::filesystem::path& path, std::span<const std::string_view> pieces) {
  std::error_code ignored;
  const auto status = std::filesystem::status(path, ignored);
  // A rename would replace a device or a pipe, such as /dev/null, instead of writing to it.
  if (std::filesystem::is_other(status)) {
    const File file(std::fopen(path.c_str(), "wbe"));
    if (!file || !writePieces(file.get(), pieces))
      failOnFile("write", path, errno);
    return;
  }
  const auto target = std::filesystem::exists(status) ? std::filesystem::canonical(path, ignored) : path;
  const auto draft =
      target.parent_path() / fmt::format(".samebits-{}-{:x}.tmp", getpid(), std::random_device{}());
  const File file(std::fopen(draft.c_str(), "wbxe"));
  if (!file)
    failOnFile("write", path, errno);
  if (!writePieces(file.get(), pieces) || fsync(fileno(file.get())) != 0 ||
      std::rename(draft.c_str(), target.c_str()) != 0) {
    const int code = errno;
    std::filesystem::remove(draft, ignored);
    failOnFile("write", path, code);
  }
}

void writeFileWhole(const std::filesystem::path& path, std::string_view contents) {
  writeFileWhole(path, std::span(&contents, 1));
}

} // namespace samebits
