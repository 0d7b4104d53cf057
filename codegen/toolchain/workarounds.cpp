#include "codegen/toolchain/workarounds.h"

#include <algorithm>
#include <limits>

namespace samebits::inline codegen {
namespace {

constexpr int unfixed = std::numeric_limits<int>::max();

std::vector<Workaround> allWorkarounds() {
  return {
      {.name = "no-packed-f32",
       .targets = {"gfx950"},
       .lastVersion = unfixed,
       .options = {"-Xclang", "-target-feature", "-Xclang", "-packed-fp32-ops"},
       .remedy = "packed f32 arithmetic can read stale registers beside an MFMA, so none is selected",
       .source = "github.com/llvm/llvm-project/issues/206825"},
      {.name = "no-mixed-precision-fma",
       .targets = {"gfx942", "gfx950"},
       .lastVersion = unfixed,
       .options = {"-Xclang", "-target-feature", "-Xclang", "-fma-mix-insts"},
       .remedy = "a product cast to f16 would become v_fma_mixlo_f16, which adds +0 and so loses -0",
       .source = "the output of LLVM 21 and 22"},
      {.name = "whole-spills",
       .targets = {"gfx942", "gfx950"},
       .lastVersion = unfixed,
       .options = {"-mllvm", "-amdgpu-spill-vgpr-to-agpr=0"},
       .remedy = "LLVM can reload only part of a spill that it split with a spare register, so none is split",
       .source = "the output of LLVM 21; akin to github.com/llvm/llvm-project/pull/133986"},
      {.name = "one-mfma-opcode-per-accumulator",
       .targets = {"gfx942", "gfx950"},
       .lastVersion = unfixed,
       .remedy = "LLVM omits the wait states between different MFMAs on one accumulator, so none are chained",
       .source = "github.com/llvm/llvm-project/issues/218363"},
      {.name = "wait-states-across-branches",
       .targets = {"gfx942", "gfx950"},
       .lastVersion = unfixed,
       .remedy =
           "LLVM can leave too few wait states on a shorter branch, so an s_nop is lengthened afterwards",
       .source = "the output of LLVM 21 and 22"},
      {.name = "restore-lanes-before-copies",
       .targets = {"gfx942", "gfx950"},
       .lastVersion = unfixed,
       .remedy = "LLVM can copy registers before it restores the mask of lanes, so every branch is kept, and "
                 "the restore is moved afterwards",
       .source = "the output of LLVM 21"},
      {.name = "explicit-wait-at-barriers",
       .targets = {"gfx942", "gfx950"},
       .lastVersion = unfixed,
       .remedy = "LLVM can drop a fence's wait for LDS writes from a loop's last round, so each barrier has "
                 "its own",
       .source = "the output of LLVM 21"},
      {.name = "constant-store-offset",
       .targets = {"gfx942", "gfx950"},
       .lastVersion = 22,
       .remedy = "LLVM omits the wait state after a wide buffer store with a scalar offset, so none has one",
       .source = "github.com/llvm/llvm-project/issues/197267"},
      {.name = "hide-low-words",
       .targets = {"gfx942", "gfx950"},
       .lastVersion = 21,
       .remedy =
           "LLVM miscounts the sign bits in the low word of a 64-bit multiply-add, so that word is opaque",
       .source = "github.com/llvm/llvm-project/pull/155455"},
      {.name = "wait-for-loads-to-lds",
       .targets = {"gfx942", "gfx950"},
       .lastVersion = 21,
       .remedy =
           "a fenced barrier does not await direct loads to LDS, so the audit requires an explicit wait",
       .source = "github.com/llvm/llvm-project/issues/150887"},
  };
}

} // namespace

std::vector<Workaround> workaroundsFor(std::string_view target, int compilerVersion) {
  std::vector<Workaround> table = allWorkarounds();
  std::erase_if(table, [&](const Workaround& each) {
    return std::ranges::count(each.targets, target) == 0 || compilerVersion < each.firstVersion ||
           compilerVersion > each.lastVersion;
  });
  return table;
}

} // namespace samebits::inline codegen
