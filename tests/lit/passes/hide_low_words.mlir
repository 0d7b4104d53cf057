// RUN: samebits-opt --hide-low-words %s | FileCheck %s

module attributes {attn.target = "gfx942"} {
  tile.kernel @words waves 4 {
  ^bb0(%size: i64):
    %c1 = arith.constant 1 : i64
    %c64 = arith.constant 64 : i64
    %thread = wave.thread : () -> i32
    %first = arith.extui %thread : i32 to i64
    scf.for %point = %first to %size step %c1 : i64 {
      // CHECK: arith.remui
      // CHECK-NEXT: %[[LOW:.*]] = arith.trunci
      // CHECK-NEXT: %[[HIDDEN:.*]] = wave.opaque %[[LOW]]
      // CHECK-NEXT: arith.addi %[[HIDDEN]]
      %column = arith.remui %point, %size : i64
      %low = arith.trunci %column : i64 to i32
      %sum = arith.addi %low, %thread : i32

      // Neither a mask nor a uniform product is hidden.
      // CHECK-NOT: wave.opaque
      %masked = arith.remui %point, %c64 : i64
      %lane = arith.trunci %masked : i64 to i32
      %square = arith.muli %size, %size : i64
      %uniform = arith.trunci %square : i64 to i32
    }
  }
}
