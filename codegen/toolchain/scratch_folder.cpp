#include "codegen/toolchain/scratch_folder.h"

#include "support/system.h"

#include <fmt/core.h>

#include <cstdlib>
#include <sys/resource.h>

namespace samebits::inline codegen {
namespace {

namespace fs = std::filesystem;

/// More than any toolchain has been seen to need.
constexpr uint64_t ampleFileBytes = uint64_t{16} << 20;
constexpr uint64_t ampleAddressBytes = uint64_t{2} << 30;

uint64_t limitOn(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

} // namespace

ScratchFolder::ScratchFolder() {
  std::error_code ignored;
  for (const std::string& parent : {environmentValue("TMPDIR").value_or("/tmp"), std::string("/tmp")}) {
    if (std::string name = fs::absolute(parent, ignored) / "samebits-XXXXXX"; mkdtemp(name.data())) {
      folder = name;
      return;
    }
  }
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  if (!folder.empty())
    fs::remove_all(folder, ignored);
}

std::string describeHostProblem() {
  const ScratchFolder trial;
  std::error_code ignored;
  if (trial.path().empty())
    return "neither TMPDIR nor /tmp can be written; set TMPDIR to a folder that can";
  if (fs::space(trial.path(), ignored).available < ampleFileBytes)
    return fmt::format("{} is full; set TMPDIR to another folder", trial.path().parent_path().string());
  if (const uint64_t limit = limitOn(RLIMIT_FSIZE); limit < ampleFileBytes)
    return fmt::format(
        "the file size limit (ulimit -f) is only {} bytes, and toolchains write temporary files", limit);
  if (const uint64_t limit = limitOn(RLIMIT_AS); limit < ampleAddressBytes)
    return fmt::format("the memory limit (ulimit -v) is only {} bytes", limit);
  return "";
}

} // namespace samebits::inline codegen
