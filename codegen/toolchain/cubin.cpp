#include "codegen/toolchain/cubin.h"

#include "codegen/toolchain/process.h"
#include "support/error.h"
#include "support/files.h"
#include "support/system.h"

namespace samebits::inline codegen {
namespace {

namespace fs = std::filesystem;

fs::path findDisassembler() {
  std::vector<fs::path> folders = searchPath("PATH");
  for (const fs::path& libraries : cudaLibraryFolders())
    folders.push_back(libraries / "../bin");
  std::error_code ignored;
  for (const fs::path& folder : folders)
    if (fs::exists(folder / "nvdisasm", ignored))
      return folder / "nvdisasm";
  fail(ErrorKind::Unavailable, "showing sm_90 assembly needs nvdisasm, from the CUDA toolkit");
}

} // namespace

std::string disassembleCubin(const std::string& cubin) {
  const fs::path program = findDisassembler();
  // nvdisasm seeks in its input, so it cannot read a pipe.
  const ScratchFolder folder;
  if (folder.path().empty())
    throw Error(ErrorKind::Unavailable, describeHostProblem());
  const fs::path file = folder.path() / "kernels.cubin";
  writeFileWhole(file, cubin);
  Process disassembler({program, "--print-code", file}, {});
  std::string text = disassembler.communicate("");
  if (const std::string ending = disassembler.finish(); !ending.empty())
    fail(ErrorKind::Unavailable, "{} failed: {}", program.string(), ending);
  return text;
}

} // namespace samebits::inline codegen
