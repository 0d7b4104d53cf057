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
