// RUN: samebits-opt %s --plan-memory --canonicalize | FileCheck %s

tile.kernel @use waves 1 {
^entry(%a: i64, %b: i64):
}

// CHECK-DAG: %[[SAVED:.*]] = tile.host saved
// CHECK-DAG: %[[WORKSPACE:.*]] = tile.host workspace
// CHECK-DAG: %[[SECOND_SLOT:.*]] = arith.addi %[[WORKSPACE]], %c1024_i64
tile.plan {
  %one = arith.constant 1 : i64
  %small = arith.constant 100 : i64
  %large = arith.constant 1000 : i64
  %first = tile.allocate %small
  %second = tile.allocate %small
  %third = tile.allocate %large
  %kept = tile.allocate %small

  // The third takes over the slot of the first, and what backward reads stays out of the workspace.
  // CHECK: tile.launch @use %c1_i64(%[[WORKSPACE]], %[[SECOND_SLOT]])
  // CHECK: tile.launch @use %c1_i64(%[[SECOND_SLOT]], %[[WORKSPACE]])
  // CHECK: tile.launch @use %c1_i64(%[[WORKSPACE]], %[[SAVED]])
  // CHECK: tile.launch @use %c1_i64(%[[SAVED]], %[[SAVED]]) {backward}
  tile.launch @use %one(%first, %second)
  tile.launch @use %one(%second, %third)
  tile.launch @use %one(%third, %kept)
  tile.launch @use %one(%kept, %kept) {backward}

  // CHECK: tile.footprint %c1280_i64, %c256_i64
  // CHECK: tile.footprint %c0_i64, %c256_i64 {backward}
}
