// RUN: samebits-opt %s --canonicalize | FileCheck %s

// A vector that is taken apart and put together again is the same vector, unless its order changes.
// CHECK: (%[[ADDRESS:.*]]: i64, %[[VECTOR:.*]]: vector<2xi32>)
// CHECK: wave.store %[[ADDRESS]], %[[VECTOR]]
// CHECK-NOT: wave.store %[[ADDRESS]], %[[VECTOR]]
tile.kernel @kernel waves 1 {
^entry(%address: i64, %vector: vector<2xi32>):
  %a = wave.extract %vector {index = 0 : i32} : (vector<2xi32>) -> i32
  %b = wave.extract %vector {index = 1 : i32} : (vector<2xi32>) -> i32
  %same = wave.pack %a, %b : (i32, i32) -> vector<2xi32>
  %swapped = wave.pack %b, %a : (i32, i32) -> vector<2xi32>
  wave.store %address, %same : (i64, vector<2xi32>) -> ()
  wave.store %address, %swapped : (i64, vector<2xi32>) -> ()
}
