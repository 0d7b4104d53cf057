// A program written by hand, so that the runtime is tested apart from the compiler.
#pragma once

#include "codegen/toolchain/kernel_compiler.h"
#include "frontend/parse.h"
#include "runtime/launch/compiled_program.h"

namespace samebits {

inline constexpr std::string_view doublingText = R"({"version": 1,
  "inputs": {"x": {"dtype": "f32", "shape": ["M", "N"], "grad": true}},
  "nodes": [{"op": "map", "out": "y", "dtype": "f32", "shape": ["M", "N"], "expr": "2 * x[i0, i1]"}],
  "outputs": ["y"], "sizes": {"M": 3, "N": 5}})";

inline Graph doublingGraph() {
  return parseGraph(doublingText, "doubling.json");
}

/// One workgroup of one thread for each element. It asks for 4 * M bytes of workspace, and N under 100.
inline Plan doublingPlan(PlanTensor from, PlanTensor to) {
  using enum PlanValue::Op;
  return {.tensors = {from, to},
          .values = {{Size, 0},
                     {Size, 1},
                     {Constant, 1},
                     {Address, 0},
                     {Stride, 0, 0},
                     {Stride, 0, 1},
                     {Address, 1},
                     {Stride, 1, 0},
                     {Stride, 1, 1},
                     {Constant, 4},
                     {Mul, 9, 0},
                     {Constant, 0},
                     {Constant, 100},
                     {Less, 1, 12}},
          .requirements = {{13, "N is too large"}},
          .launches = {{.grid = {1, 0, 2}, .arguments = {3, 4, 5, 6, 7, 8}}},
          .workspaceBytes = 10,
          .savedBytes = 11};
}

inline std::string compileKernel(const std::string& target, const std::string& body) {
  const std::string source = R"(extern "C" __attribute__((global))
    void twice(const float* x, long xRow, long xColumn, float* y, long yRow, long yColumn) {
      const long row = __builtin_amdgcn_workgroup_id_y(), column = __builtin_amdgcn_workgroup_id_x();
      x += row * xRow + column * xColumn;
      y += row * yRow + column * yColumn;)" +
                             body + "}";
  return KernelCompiler(target, findToolchains(target)).compile({source})[0];
}

inline CompiledProgram doublingProgram() {
  static const std::string object = compileKernel("gfx942", "*y = 2 * *x;");
  return {.program = {.target = "gfx942",
                      .hasBackward = true,
                      .kernels = {{.symbol = "twice", .threads = 1}},
                      .forward = doublingPlan({0, false}, {1, false}),
                      .backward = doublingPlan({1, true}, {0, true})},
          .objects = {object},
          .toolchain = "by hand"};
}

} // namespace samebits
