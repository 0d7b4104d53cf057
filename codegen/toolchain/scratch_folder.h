#pragma once

#include <filesystem>
#include <string>

namespace samebits::inline codegen {

/// A new folder for a toolchain's files, under TMPDIR or, if that is unusable, /tmp. It goes with this
/// object.
class ScratchFolder {
public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  /// Empty if none could be made. Some toolchains need none.
  const std::filesystem::path& path() const { return folder; }

private:
  std::filesystem::path folder;
};

/// What about this process would explain a toolchain's failure: no room for temporary files, or a low limit.
/// Empty if nothing would.
std::string describeHostProblem();

} // namespace samebits::inline codegen
