// RUN: not samebits-opt %s --assign-layouts --pipeline-sweeps 2>&1 | FileCheck %s

// CHECK: error: the tiles of a sweep take {{[0-9]+}} bytes of shared memory, and gfx942 has 65536
!rows = !tile.registers<128, 256, f32>
!sums = !tile.registers<128, 128, f32>
module attributes {attn.target = "gfx942"} {
  tile.kernel @kernel waves 4 {
  ^entry(%base: i64):
    %n = arith.constant 256 : i32
    %zero = arith.constant 0.0 : f32
    %rows = tile.splat %zero : f32 -> !rows
    %zeros = tile.splat %zero : f32 -> !sums
    %total = tile.sweep %base(%zeros) : (!sums) -> !sums {
    ^step(%bit: i32, %sums: !sums):
      %tile = tile.stage %base, %n, %n, %n : !tile.shared<128, 256, f32>
      %next = tile.matmul %rows, %tile, %sums : (!rows, !tile.shared<128, 256, f32>, !sums) -> !sums
      tile.yield %next : !sums
    }
  }
}
