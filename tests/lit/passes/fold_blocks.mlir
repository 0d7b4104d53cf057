// RUN: samebits-opt --fold-blocks %s | FileCheck %s

// A tile of 64 columns lies in one block of 128, but may span two blocks of 96.
// CHECK: %[[START:.*]] = arith.trunci
// CHECK: ^bb0(%[[COLUMN:.*]]: i32)
// CHECK: arith.divui %[[START]], %c128
// CHECK: arith.divui %[[COLUMN]], %c96
tile.kernel @blocks waves 4 {
^bb0(%first: i64):
  %start = arith.trunci %first : i64 to i32
  %columns = tile.iota %start : !tile.registers<1, 64, i32>
  %blocks = tile.map %columns : (!tile.registers<1, 64, i32>) -> !tile.registers<1, 64, i32> {
  ^bb0(%column: i32):
    %c128 = arith.constant 128 : i32
    %c96 = arith.constant 96 : i32
    %aligned = arith.divui %column, %c128 : i32
    %unaligned = arith.divui %column, %c96 : i32
    %sum = arith.addi %aligned, %unaligned : i32
    tile.yield %sum : i32
  }
}
