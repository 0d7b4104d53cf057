#include "bench/emulated/assemble.h"

#include "codegen/toolchain/process.h"
#include "support/error.h"
#include "support/files.h"

#include <unistd.h>

#include <algorithm>

namespace samebits::emulator {
namespace {

constexpr std::string_view frame = R"(
.text
.globl test
.p2align 8
.type test,@function
test:
  s_load_dwordx4 s[4:7], s[0:1], 0
  v_lshlrev_b32 v1, 2, v0
  s_waitcnt lgkmcnt(0)
  {}
  s_endpgm
.rodata
.p2align 6
.amdhsa_kernel test
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_group_segment_fixed_size 4096
  .amdhsa_private_segment_fixed_size 16
  .amdhsa_next_free_vgpr 128
  .amdhsa_next_free_sgpr 32
  .amdhsa_accum_offset 64
  .amdhsa_float_denorm_mode_32 3
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {{.name: test, .symbol: test.kd, .kernarg_segment_size: 16, .kernarg_segment_align: 8,
     .group_segment_fixed_size: 4096, .private_segment_fixed_size: 16, .wavefront_size: 64, .sgpr_count: 32,
     .vgpr_count: 128, .max_flat_workgroup_size: 512,
     .args: [{{.offset: 0, .size: 8, .value_kind: global_buffer}}, {{.offset: 8, .size: 8, .value_kind: global_buffer}}]}}
.end_amdgpu_metadata
)";

std::string filter(const std::vector<std::string>& command, const std::string& input) {
  Process process(command, {});
  std::string output = process.communicate(input);
  if (const std::string failure = process.finish(); !failure.empty())
    fail(ErrorKind::Internal, "{}: {}", command[0], failure);
  return output;
}

} // namespace

std::string assemble(std::string_view target, std::string_view body) {
  const std::filesystem::path tools = LLVM_TOOLS;
  std::string lines(body);
  std::ranges::replace(lines, ';', '\n');
  const std::string object = filter(
      {tools / "llvm-mc", "-triple=amdgcn-amd-amdhsa", fmt::format("-mcpu={}", target), "-filetype=obj"},
      fmt::format(frame, lines));
  // The linker cannot read a socket.
  std::string path = std::filesystem::temp_directory_path() / "samebits-test-XXXXXX";
  close(mkstemp(path.data()));
  writeFileWhole(path, object);
  std::string image = filter({tools / "ld.lld", "-shared", path, "-o", "-"}, "");
  std::filesystem::remove(path);
  return image;
}

} // namespace samebits::emulator
