// RUN: samebits-opt %s --deal-work --split-input-file | FileCheck %s --implicit-check-not=tile.for_work

// Where a producer can fetch the next item ahead, a workgroup that may persist loops over items.
// CHECK: tile.dispatch "persistent"
// CHECK: scf.for
// CHECK: wave.store
// CHECK: tile.dispatch "grid" %[[ITEMS:.*]] waves
// CHECK-NEXT: %[[ITEM:.*]] = wave.workgroup
// CHECK-NEXT: wave.store %[[ITEMS]], %[[ITEM]]
module attributes {attn.target = "sm_90"} {
  tile.plan {
    %items = tile.host size
    tile.for_work "persistent" %items waves 4 attributes {may_persist} {
    ^take(%item: i32):
      wave.store %items, %item : (i64, i32) -> ()
    }
    tile.for_work "grid" %items waves 4 {
    ^take(%item: i32):
      wave.store %items, %item : (i64, i32) -> ()
    }
  }
}

// -----

// The wave that draws an item also divides its number. What differs by lane stays with the others.
// CHECK: %[[WORKGROUPS:.*]] = arith.minsi
// CHECK: tile.dispatch "drawn" %[[WORKGROUPS]]
// CHECK: scf.while
// CHECK: %[[FOUND:.*]]:2 = tile.draw
// CHECK: wave.count
// CHECK: %[[QUOTIENT:.*]] = arith.divui
// CHECK: tile.yield %[[QUOTIENT]]
// CHECK: scf.if %[[FOUND]]#1
// CHECK-NEXT: %[[THREAD:.*]] = wave.thread
// CHECK-NEXT: arith.addi %[[FOUND]]#0, %[[THREAD]]
// Without a sweep there is no producer to draw.
// CHECK: tile.dispatch "strided"
// CHECK-NOT: wave.count
// CHECK: scf.for
module attributes {attn.target = "sm_90"} {
  tile.plan {
    %items = tile.host size
    %word = tile.host workspace
    tile.for_work "drawn" %items counter %word waves 4 {
    ^take(%item: i32):
      %divisor = arith.trunci %items : i64 to i32
      %quotient = arith.divui %item, %divisor : i32
      %thread = wave.thread : () -> i32
      %sum = arith.addi %quotient, %thread : i32
      wave.store %word, %sum : (i64, i32) -> ()
      tile.sweep %items() : () -> () {
      ^step(%bit: i32):
        tile.yield
      }
    }
    tile.for_work "strided" %items counter %word waves 4 {
    ^take(%item: i32):
      wave.store %word, %item : (i64, i32) -> ()
    }
  }
}

// -----

// CHECK: tile.dispatch "elsewhere"
// CHECK-NOT: scf.for
module attributes {attn.target = "gfx942"} {
  tile.plan {
    %items = tile.host size
    tile.for_work "elsewhere" %items waves 4 attributes {may_persist} {
    ^take(%item: i32):
      wave.store %items, %item : (i64, i32) -> ()
    }
  }
}
